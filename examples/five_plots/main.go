// Forks a warm interpreter five ways, plots a random walk in each, and keeps the one that ends highest.
//
// Usage: go run . TEMPLATE
//
// The template needs ipykernel, NumPy and Matplotlib. Each plot is saved here.
package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"log"
	"os"
	"sort"
	"strconv"

	"vmfork.io/sandbox"
)

const (
	warmUp = "import numpy, matplotlib.pyplot as plt; rng = numpy.random.default_rng()"
	walk   = "walk = rng.normal(size=200).cumsum(); plt.plot(walk); plt.show(); float(walk[-1])"
)

var ctx = context.Background()

type outcome struct {
	box    *sandbox.Sandbox
	height float64
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func python(box *sandbox.Sandbox, code string) sandbox.PythonResult {
	result := must(box.RunPython(ctx, code, sandbox.PythonOptions{}))
	if result.ExitCode != 0 {
		log.Fatal(result.Stderr)
	}
	return result
}

func plot(box *sandbox.Sandbox, done chan<- outcome) {
	result := python(box, walk)
	check(os.WriteFile(box.ID+".png", must(base64.StdEncoding.DecodeString(result.Values[0].Png)), 0o666))
	done <- outcome{box, must(strconv.ParseFloat(result.Text, 64))}
}

func main() {
	client := must(sandbox.NewClient("", ""))
	parent := must(client.Create(ctx, os.Args[1], sandbox.CreateOptions{}))
	python(parent, warmUp)
	children := must(parent.Fork(ctx, sandbox.ForkOptions{Count: 5}))
	check(parent.Destroy(ctx))

	done := make(chan outcome)
	for _, child := range children {
		go plot(child, done)
	}
	var walks []outcome
	for range children {
		walks = append(walks, <-done)
	}
	sort.Slice(walks, func(i, j int) bool { return walks[i].height > walks[j].height })
	for _, other := range walks[1:] {
		check(other.box.Destroy(ctx))
	}
	fmt.Println(walks[0].box.ID, walks[0].height)
}

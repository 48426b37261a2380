package main

// The kubelet's probes of a guest that hibernates. They reach one that is awake without keeping it
// so. For one that sleeps, nothing can have changed, and each gets the answer that it last got.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	probePatience = 250 * time.Millisecond // For a client's first bytes.
	probeLimit    = time.Minute
	mostAnswer    = 32 << 10
	mostAnswers   = 64
)

type answer struct {
	status uint32
	output []byte
}

// Write keeps as much as a prober reads.
func (a *answer) Write(output []byte) (int, error) {
	if len(a.output) < mostAnswer {
		a.output = append(a.output, output...)
	}
	return len(output), nil
}

type answers struct {
	sync.Mutex
	last map[string]answer
}

func (a *answers) recall(probe string) (answer, bool) {
	a.Lock()
	defer a.Unlock()
	last, has := a.last[probe]
	return last, has
}

func (a *answers) keep(probe string, got answer) {
	a.Lock()
	defer a.Unlock()
	if _, has := a.last[probe]; has || len(a.last) < mostAnswers {
		a.last[probe] = got
	}
}

func (g *guest) isAsleep(ctx context.Context) bool {
	now, err := inspect(ctx, g.name)
	return err == nil && (now.State == "hibernated" || now.Transition == "hibernating" || now.Transition == "waking")
}

// probe returns the answer of the command that a method starts, which is sent `input`, or for nil
// its end. Only a probe that has never been answered wakes the guest.
func (g *guest) probe(ctx context.Context, method string, with params, input []byte) (answer, error) {
	line, _, _ := bytes.Cut(input, []byte("\r\n"))
	key := fmt.Sprintf("%v %q %s", with["port"], with["command"], line)
	last, isKnown := g.answers.recall(key)
	if isKnown && g.isAsleep(ctx) {
		return last, nil
	}

	var got answer
	with["vm"], with["passive"] = g.name, isKnown || !g.isAsleep(ctx)
	connection, err := open(ctx, method, with, nil)
	if err == nil {
		defer closeWith(ctx, connection)()
		streams := newStream(connection)
		_ = streams.send(frameStdin, input)
		got.status, err = streams.drain(&got, &got)
	}
	switch {
	case err == nil:
		g.answers.keep(key, got)
	case isKnown && g.isAsleep(ctx):
		return last, nil
	}
	return got, err
}

// answerIfProbe knows an HTTP probe by its user agent, and a TCP probe by its closing at once. Of
// any other client it returns what it has read.
func (g *guest) answerIfProbe(ctx context.Context, client *net.TCPConn, port int) (first []byte, isAnswered bool) {
	first = make([]byte, 8<<10)
	_ = client.SetReadDeadline(time.Now().Add(probePatience))
	size, err := client.Read(first)
	_ = client.SetReadDeadline(time.Time{})
	first = first[:size]

	isHTTP := bytes.Contains(first, []byte("\r\nUser-Agent: kube-probe/")) && bytes.HasSuffix(first, []byte("\r\n\r\n"))
	if !isHTTP && (size > 0 || errors.Is(err, os.ErrDeadlineExceeded)) {
		return first, false
	}
	if !isHTTP && g.isAsleep(ctx) {
		return nil, true
	}

	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	if isHTTP {
		go func() {
			_, _ = io.Copy(io.Discard, client)
			cancel()
		}()
	}
	if got, err := g.probe(ctx, "vm.connect", params{"port": port}, first); err == nil && got.status == 0 {
		_, _ = client.Write(got.output)
	} else if err == nil {
		closePort(port)
	}
	return nil, true
}

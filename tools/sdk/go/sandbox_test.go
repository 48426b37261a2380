package sandbox

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// It needs the service that VMFORK_SANDBOX_URL names, with the template "base".
func TestAgainstTheService(t *testing.T) {
	same := func(got, wanted any) {
		t.Helper()
		if !reflect.DeepEqual(got, wanted) {
			t.Errorf("got %#v, not %#v", got, wanted)
		}
	}
	ctx, labels := context.Background(), map[string]string{"sdk": "go"}
	client := must(NewClient("", ""))
	box := must(client.Create(ctx, "base", CreateOptions{Labels: labels}))
	same(must(client.Sandboxes(ctx, labels))[0].ID, box.ID)
	same(must(box.Run(ctx, []string{"cat"}, RunOptions{Stdin: "é"})).Stdout, "é")
	var output bytes.Buffer
	same(must(must(box.Stream(ctx, "echo no >&2; exit 4", RunOptions{})).Wait(nil, &output)).ExitCode, 4)
	same(output.String(), "no\n")
	_, err := box.Read(ctx, "/etc/shadow")
	same(HasCode(err, "forbidden"), true)
	same(must(box.As("root").Stat(ctx, "/etc/shadow")).Owner, "root")

	up, down := t.TempDir(), t.TempDir()
	check(os.WriteFile(filepath.Join(up, "file"), []byte("text"), 0o600))
	check(os.Symlink("file", filepath.Join(up, "link")))
	check(box.UploadTree(ctx, up, "tree"))
	check(box.Write(ctx, "tree/link", strings.NewReader("\x00\xff"), 0))
	same(must(box.Move(ctx, "tree/file", "tree/sub/a b+")).Mode, 0o600)
	check(box.DownloadTree(ctx, "tree", down))
	same(must(os.ReadFile(filepath.Join(down, "sub/a b+"))), []byte{0, 255})
	same(must(os.Readlink(filepath.Join(down, "link"))), "file")
	check(box.Remove(ctx, "tree/sub"))
	same(len(must(box.ListFiles(ctx, "tree", 0))), 1)

	terminal := must(box.Spawn(ctx, "read word; stty size; echo $word", SpawnOptions{Tty: true}))
	check(terminal.Resize(30, 100))
	must(terminal.Write([]byte("typed\n")))
	output.Reset()
	must(terminal.Wait(&output, nil))
	same(output.String(), "typed\r\n30 100\r\ntyped\r\n")
	session := must(box.StartSession(ctx, "shell", []string{"sh"}, SessionOptions{}))
	same(must(session.Send(ctx, "echo kept\n", SendOptions{})), SessionOutput{Output: Output{Stdout: "kept\n"}})

	must(box.RunPython(ctx, "n = 41", PythonOptions{}))
	child := must(box.Fork(ctx, ForkOptions{}))[0]
	check(box.Destroy(ctx))
	failed := must(child.RunPython(ctx, "print(n + 1); 1 / 0", PythonOptions{}))
	same([]string{failed.Stdout, failed.Exception.Name}, []string{"42\n", "ZeroDivisionError"})
	same(must(child.Pause(ctx)).PausedTTLMs > 0, true)
	check(child.Destroy(ctx))
}

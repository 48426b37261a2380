package main

// The main command or an exec, as containerd sees it: a state, and FIFOs for its streams.

import (
	"context"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/containerd/containerd/api/types/task"
	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// The fields that change are guarded by the service's mutex.
type process struct {
	id    string // Empty for the main command.
	spec  *specs.Process
	paths [3]string

	stdin          *os.File // Or nil.
	stdinKeeper    *os.File // Holds off the end of input until CloseIO.
	stdout, stderr io.Writer
	files          []*os.File
	isProbe        bool

	isStarting bool
	status     task.Status
	streams    *stream            // Or nil.
	abandon    context.CancelFunc // Ends an exec that has no streams yet.
	exitStatus uint32
	exitedAt   time.Time
	exited     chan struct{}
}

// Outputs are opened for reading too, so that they stay open while containerd restarts.
func newProcess(id string, spec *specs.Process, stdin, stdout, stderr string) (*process, error) {
	p := &process{id: id, spec: spec, paths: [3]string{stdin, stdout, stderr}, stdout: io.Discard, stderr: io.Discard,
		status: task.Status_CREATED, exited: make(chan struct{})}
	var err error
	open := func(path string, flags int) (file *os.File) {
		if err == nil {
			if file, err = os.OpenFile(path, flags|syscall.O_NONBLOCK, 0); err == nil {
				p.files = append(p.files, file)
			}
		}
		return file
	}

	if stdin != "" {
		p.stdin, p.stdinKeeper = open(stdin, os.O_RDONLY), open(stdin, os.O_WRONLY)
	}
	if stdout != "" {
		p.stdout = open(stdout, os.O_RDWR)
	}
	if stderr != "" && !spec.Terminal {
		p.stderr = open(stderr, os.O_RDWR)
	}
	if err != nil {
		p.closeFiles()
		return nil, fmt.Errorf("vmfork takes only FIFOs for a process's streams: %w", err)
	}
	return p, nil
}

func (p *process) closeFiles() {
	for _, file := range p.files {
		file.Close()
	}
}

func (p *process) attach(streams *stream) {
	p.streams = streams
	if p.stdin != nil {
		go streams.feed(p.stdin)
	}
	if size := p.spec.ConsoleSize; size != nil {
		go func() { _ = streams.resize(uint32(size.Height), uint32(size.Width)) }()
	}
}

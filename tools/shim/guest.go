package main

// Follows a container's VM to its end, through restarts of the daemon.

import (
	"context"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

type guest struct {
	name    string
	answers answers
}

// follow copies the main command's output, and returns its exit status once the VM has stopped,
// by when its files have reached the host. `streams` may be nil.
func (g *guest) follow(ctx context.Context, streams *stream, stdout, stderr io.Writer) uint32 {
	if streams == nil {
		g.copyLog(ctx, params{}, stdout)
	} else if _, err := streams.drain(stdout, stderr); err != nil {
		// It may only have been hibernated or rolled back.
		g.copyLog(ctx, params{"tail": 0}, stdout)
	}

	for ; ; time.Sleep(retryInterval) {
		var ended vm
		switch err := call(ctx, "vm.wait", params{"vm": g.name}, &ended); {
		case hasCode(err, notFound):
			return killed
		case err != nil:
		case ended.State == "failed":
			fmt.Fprintln(stderr, "vmfork:", ended.Error)
			return killed
		case ended.ExitCode != nil:
			return *ended.ExitCode
		default:
			return 0
		}
	}
}

func (g *guest) copyLog(ctx context.Context, from params, output io.Writer) {
	for hasEnded := false; ; {
		var start struct{ Offset int64 }
		from["vm"], from["follow"] = g.name, true
		log, err := open(ctx, "vm.logs", from, &start)
		if err == nil {
			size, _ := io.Copy(output, log)
			log.Close()
			from = params{"offset": start.Offset + size}
		}
		if hasEnded || hasCode(err, notFound) {
			return
		}
		now, err := inspect(ctx, g.name)
		if hasEnded = err == nil && now.hasEnded(); !hasEnded {
			time.Sleep(retryInterval)
		}
	}
}

// A snapshot may have no main command, and then SIGTERM shuts the guest down.
func (g *guest) signal(ctx context.Context, number uint32) error {
	err := call(ctx, "vm.kill", params{"vm": g.name, "signal": fmt.Sprint(number)}, nil)
	if hasCode(err, wrongState) && number == uint32(unix.SIGTERM) {
		return call(ctx, "vm.stop", params{"vm": g.name}, nil)
	}
	return err
}

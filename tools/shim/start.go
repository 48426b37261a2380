package main

// Starting processes. These run without the service's mutex, and each returns a function that waits
// for the exit status.

import (
	"context"
	"fmt"
)

type waiter func() uint32

func (s *service) startMain(ctx context.Context, p *process) (*stream, waiter, error) {
	if s.launch.isSandbox() {
		return nil, nil, nil
	}
	if err := s.launch.findOthers(ctx); err != nil {
		return nil, nil, err
	}
	if s.launch.netns != "" {
		if err := s.guest.connect(s.ctx, s.launch.idleTimeout > 0); err != nil {
			return nil, nil, fmt.Errorf("setting up the pod's network: %w", err)
		}
	}
	connection, err := s.launch.run(ctx)
	var streams *stream
	if connection != nil {
		streams = newStream(connection)
	}
	return streams, func() uint32 { return s.guest.follow(s.ctx, streams, p.stdout, p.stderr) }, err
}

func (s *service) startExec(ctx, life context.Context, p *process) (*stream, waiter, error) {
	with := processParams(p.spec)
	if p.isProbe {
		return nil, func() uint32 {
			got, err := s.guest.probe(life, "vm.exec", with, nil)
			if err != nil {
				fmt.Fprintln(p.stderr, "vmfork:", err)
				return killed
			}
			_, _ = p.stdout.Write(got.output)
			return got.status
		}, nil
	}

	with["vm"], with["stdin"] = s.guest.name, p.stdin != nil
	connection, err := open(ctx, "vm.exec", with, nil)
	if err != nil {
		return nil, nil, err
	}
	streams := newStream(connection)
	return streams, func() uint32 {
		defer closeWith(life, connection)()
		status, _ := streams.drain(p.stdout, p.stderr)
		return status
	}, nil
}

package main

// A client of vmforkd's socket, which docs/socket.yaml describes.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	notFound   = 1
	wrongState = 3
	tryAgain   = 14

	restartAllowance = 20 * time.Second
	retryInterval    = 200 * time.Millisecond
)

type params = map[string]any

type daemonError struct {
	Code    int
	Message string
}

func (e *daemonError) Error() string { return e.Message }

func hasCode(err error, code int) bool {
	var refusal *daemonError
	return errors.As(err, &refusal) && refusal.Code == code
}

type vm struct {
	ID, Name, State, Transition, Error string
	Labels                             map[string]string
	Memory                             int64
	ExitCode                           *uint32 `json:"exit_code"`
	Mounts                             []struct {
		Type, Path, Home string
		ReadOnly         bool `json:"read_only"`
	}
}

func (v *vm) hasEnded() bool { return v.State == "stopped" || v.State == "failed" }

func socketPath() string {
	store := os.Getenv("VMFORK_STORE")
	if store == "" {
		store = "/var/lib/vmfork"
	}
	return filepath.Join(store, "vmforkd.sock")
}

func call(ctx context.Context, method string, with params, result any) error {
	_, err := open(ctx, method, with, result)
	return err
}

// open also returns the socket that comes with the result, if one does. It waits for a daemon that
// is restarting, but starts none: that would be in the container's network namespace.
func open(ctx context.Context, method string, with params, result any) (net.Conn, error) {
	for deadline := time.Now().Add(restartAllowance); ; time.Sleep(retryInterval) {
		var passed net.Conn
		connection, err := (&net.Dialer{}).DialContext(ctx, "unix", socketPath())
		if err != nil {
			err = fmt.Errorf("vmforkd is not running on this node: %w", err)
		} else if passed, err = exchange(ctx, connection.(*net.UnixConn), method, with, result); !hasCode(err, tryAgain) {
			return passed, err
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return nil, err
		}
	}
}

// closeWith closes the connection when ctx ends, or when the returned function is called.
func closeWith(ctx context.Context, connection net.Conn) context.CancelFunc {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		<-ctx.Done()
		connection.Close()
	}()
	return cancel
}

func exchange(ctx context.Context, connection *net.UnixConn, method string, with params, result any) (net.Conn, error) {
	defer closeWith(ctx, connection)()
	request := params{"jsonrpc": "2.0", "id": 1, "method": method, "params": with, "cancel_on_hangup": true}
	if err := json.NewEncoder(connection).Encode(request); err != nil {
		return nil, fmt.Errorf("calling vmforkd: %w", err)
	}

	var line []byte
	var passed *os.File
	buffer, control := make([]byte, 64<<10), make([]byte, unix.CmsgSpace(4))
	for !bytes.HasSuffix(line, []byte("\n")) {
		size, controlSize, _, _, err := connection.ReadMsgUnix(buffer, control)
		if err != nil {
			return nil, fmt.Errorf("vmforkd did not answer %s: %w", method, err)
		}
		line = append(line, buffer[:size]...)
		messages, _ := unix.ParseSocketControlMessage(control[:controlSize])
		for i := range messages {
			if fds, _ := unix.ParseUnixRights(&messages[i]); len(fds) == 1 {
				passed = os.NewFile(uintptr(fds[0]), method)
				defer passed.Close()
			}
		}
	}

	reply := struct {
		Result any
		Error  *daemonError
	}{Result: result}
	switch err := json.Unmarshal(line, &reply); {
	case err != nil:
		return nil, err
	case reply.Error != nil:
		return nil, reply.Error
	case passed == nil:
		return nil, nil
	}
	return net.FileConn(passed)
}

func inspect(ctx context.Context, id string) (described vm, err error) {
	err = call(ctx, "vm.inspect", params{"vm": id}, &described)
	return described, err
}

func remove(ctx context.Context, id string) error {
	if err := call(ctx, "vm.remove", params{"vm": id, "force": true}, nil); !hasCode(err, notFound) {
		return err
	}
	return nil
}

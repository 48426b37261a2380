package sandbox

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// Run runs a command. One that fails is no error: see its ExitCode.
func (s *Sandbox) Run(ctx context.Context, command any, options RunOptions) (Output, error) {
	options.Command, options.Stream = command, false
	return call[Output](ctx, s.client, s.post("exec", options))
}

// A Stream is a command's output, as it comes.
type Stream struct {
	ctx   context.Context
	reply io.ReadCloser
	lines *json.Decoder
}

func (s *Sandbox) openStream(ctx context.Context, route string, body any) (*Stream, error) {
	reply, err := s.client.open(ctx, s.post(route, body))
	if err != nil {
		return nil, err
	}
	return &Stream{ctx, reply, json.NewDecoder(reply)}, nil
}

func (s *Stream) next(line any) error {
	if err := s.lines.Decode(line); err != nil {
		return lost(s.ctx, err)
	}
	return nil
}

// Wait copies the output to the writers, which may be nil, and returns how the command ended.
func (s *Stream) Wait(stdout, stderr io.Writer) (Output, error) {
	defer s.Close()
	for {
		var line struct {
			Stdout, Stderr []byte
			ExitCode       *int `json:"exit_code"`
			TimedOut       bool `json:"timed_out"`
			Truncated      bool
			Error          *Refusal
		}
		if err := s.next(&line); err != nil {
			return Output{}, err
		}
		if line.Error != nil {
			return Output{}, line.Error
		}
		if line.ExitCode != nil {
			return Output{ExitCode: *line.ExitCode, TimedOut: line.TimedOut, Truncated: line.Truncated}, nil
		}
		writer, data := stdout, line.Stdout
		if line.Stderr != nil {
			writer, data = stderr, line.Stderr
		}
		if writer != nil {
			if _, err := writer.Write(data); err != nil {
				return Output{}, err
			}
		}
	}
}

// Close hangs up, which kills a command of Sandbox.Stream and leaves a Process running.
func (s *Stream) Close() error { return s.reply.Close() }

// Stream starts a command, for the caller to Wait for or Close.
func (s *Sandbox) Stream(ctx context.Context, command any, options RunOptions) (*Stream, error) {
	if options.Encoding != "base64" {
		options.Stdin = base64.StdEncoding.EncodeToString([]byte(options.Stdin))
	}
	options.Command, options.Stream, options.Encoding = command, true, "base64"
	return s.openStream(ctx, "exec", options)
}

// A Process takes input as it runs, and outlives its client.
type Process struct {
	*Stream
	Pid int

	sandbox *Sandbox
}

func (s *Sandbox) openProcess(ctx context.Context, route string, body any) (*Process, error) {
	stream, err := s.openStream(ctx, route, body)
	if err != nil {
		return nil, err
	}
	var first struct{ Pid int }
	if err := stream.next(&first); err != nil {
		stream.Close()
		return nil, err
	}
	return &Process{stream, first.Pid, s}, nil
}

// Spawn starts a process, with Tty on a terminal.
func (s *Sandbox) Spawn(ctx context.Context, command any, options SpawnOptions) (*Process, error) {
	options.Command, options.Stdin, options.Encoding = command, true, "base64"
	return s.openProcess(ctx, "processes", options)
}

// Process follows one that Spawn started, from now on.
func (s *Sandbox) Process(ctx context.Context, pid int) (*Process, error) {
	return s.openProcess(ctx, fmt.Sprintf("processes/%d/follow", pid), FollowProcessJSONBody{Encoding: "base64"})
}

// Processes lists those that Spawn started, and that still run.
func (s *Sandbox) Processes(ctx context.Context) ([]ProcessInfo, error) {
	reply, err := call[struct{ Processes []ProcessInfo }](ctx, s.client, request{method: http.MethodGet, path: s.path() + "/processes"})
	return reply.Processes, err
}

func (p *Process) tell(body TellProcessJSONBody) error {
	return p.sandbox.client.do(p.ctx, p.sandbox.post(fmt.Sprintf("processes/%d", p.Pid), body))
}

// Write gives it input.
func (p *Process) Write(data []byte) (int, error) {
	if err := p.tell(TellProcessJSONBody{Stdin: base64.StdEncoding.EncodeToString(data), Encoding: "base64"}); err != nil {
		return 0, err
	}
	return len(data), nil
}

// CloseStdin ends the input of one that has no terminal.
func (p *Process) CloseStdin() error { return p.tell(TellProcessJSONBody{EOF: true}) }

// Resize sets the size of its terminal.
func (p *Process) Resize(rows, cols int) error {
	return p.tell(TellProcessJSONBody{Rows: rows, Cols: cols})
}

// Kill sends its process group the signal of that number.
func (p *Process) Kill(signal int) error { return p.tell(TellProcessJSONBody{Signal: signal}) }

// A Session is a command that keeps its output while nobody reads, and goes on in forks and snapshots.
type Session struct {
	sandbox *Sandbox
	route   string
}

// A SessionOutput has an ExitCode only if the session has ended.
type SessionOutput struct {
	Output
	ExitCode *int `json:"exit_code"`
}

// StartSession starts one.
func (s *Sandbox) StartSession(ctx context.Context, name string, command any, options SessionOptions) (*Session, error) {
	options.Name, options.Command = name, command
	if err := s.client.do(ctx, s.post("sessions", options)); err != nil {
		return nil, err
	}
	return s.Session(name), nil
}

// Session returns the one of that name, without asking the service.
func (s *Sandbox) Session(name string) *Session {
	return &Session{s, "sessions/" + url.PathEscape(name)}
}

// Send returns its output once it waits for more input, has ended, or the timeout is up.
func (s *Session) Send(ctx context.Context, stdin string, options SendOptions) (SessionOutput, error) {
	options.Stdin, options.Stream = stdin, false
	return call[SessionOutput](ctx, s.sandbox.client, s.sandbox.post(s.route, options))
}

// Kill ends it.
func (s *Session) Kill(ctx context.Context) error {
	return s.sandbox.client.remove(ctx, s.sandbox.path()+"/"+s.route)
}

package sandbox

import (
	"context"
	"strings"
)

const maxOutput = 8 << 20

// A PythonResult has an exception's traceback at the end of its Stderr too.
type PythonResult struct {
	Output
	// What the code displayed, and its last expression's value. They need ipykernel.
	Values []PythonLine
	// Of that last value.
	Text      string
	Exception *PythonLine
	// The interpreter has been replaced, and has only what its template's preamble makes.
	StateLost bool
}

// RunPython runs code in an interpreter that lasts, and that forks inherit with all its variables.
func (s *Sandbox) RunPython(ctx context.Context, code string, options PythonOptions) (PythonResult, error) {
	return s.StreamPython(ctx, code, options, func(PythonLine) {})
}

// StreamPython is RunPython, and also passes on each piece of output as it comes.
func (s *Sandbox) StreamPython(ctx context.Context, code string, options PythonOptions, onOutput func(PythonLine)) (result PythonResult, err error) {
	options.Code = code
	stream, err := s.openStream(ctx, "python", options)
	if err != nil {
		return result, err
	}
	defer stream.Close()
	outputs := map[string]*strings.Builder{"stdout": {}, "stderr": {}}
	for {
		var line PythonLine
		if err := stream.next(&line); err != nil {
			return result, err
		}
		switch line.Type {
		case "stdout", "stderr":
			onOutput(line)
			if room := maxOutput - outputs[line.Type].Len(); len(line.Text) > room {
				line.Text, result.Truncated = line.Text[:room], true
			}
			outputs[line.Type].WriteString(line.Text)
		case "result":
			result.Values = append(result.Values, line)
			if line.IsMainResult {
				result.Text = line.Text
			}
		case "error":
			result.Exception = &line
		case "end":
			result.Stdout, result.Stderr = outputs["stdout"].String(), outputs["stderr"].String()
			if result.Exception != nil {
				result.Stderr += result.Exception.Traceback
			}
			result.ExitCode, result.TimedOut, result.StateLost = line.ExitCode, line.TimedOut, line.StateLost
			return result, nil
		}
	}
}

// Interrupt raises KeyboardInterrupt in the Python code that runs, and reports whether any did.
func (s *Sandbox) Interrupt(ctx context.Context) (bool, error) {
	reply, err := call[struct {
		WasRunning bool `json:"was_running"`
	}](ctx, s.client, s.post("python/interrupt", nil))
	return reply.WasRunning, err
}

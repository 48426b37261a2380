package sandbox

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

// A Refusal is a failure with the service's code. Its Status is 0 if no reply came.
type Refusal struct {
	Code    ErrorErrorCode
	Message string
	Status  int
}

func (r *Refusal) Error() string { return r.Message }

// Retryable reports whether it may pass. A request that was interrupted may have taken effect.
func (r *Refusal) Retryable() bool {
	return r.Code == "busy" || r.Code == "unavailable" || r.Code == "interrupted" || r.Code == "host_full"
}

// HasCode reports whether err is a Refusal with that code.
func HasCode(err error, code ErrorErrorCode) bool {
	var refusal *Refusal
	return errors.As(err, &refusal) && refusal.Code == code
}

type request struct {
	method, path string
	query        url.Values
	body         any       // Sent as JSON.
	data         io.Reader // Sent as it is, and so only once unless it can seek.
	repeatable   bool
	keyed        bool // It takes effect once, however it goes.
}

// lost describes the failure of a connection.
func lost(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	refusal := &Refusal{Code: "interrupted", Message: "lost the connection to the service: " + err.Error()}
	var failure *net.OpError
	if errors.As(err, &failure) && failure.Op == "dial" {
		refusal.Code = "unavailable"
	}
	return refusal
}

func readRefusal(reply *http.Response) error {
	defer reply.Body.Close()
	var body Error
	if json.NewDecoder(reply.Body).Decode(&body) == nil && body.Error.Code != "" {
		return &Refusal{body.Error.Code, body.Error.Message, reply.StatusCode}
	}
	// It is from a proxy, which may have passed the request on.
	refusal := &Refusal{"internal", reply.Status, reply.StatusCode}
	if reply.StatusCode == http.StatusBadGateway || reply.StatusCode == http.StatusServiceUnavailable {
		refusal.Code = "interrupted"
	}
	return refusal
}

func (c *Client) send(ctx context.Context, r request, key string) (io.ReadCloser, error) {
	target := c.base + r.path
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	var data io.Reader
	if r.data != nil {
		data = struct{ io.Reader }{r.data} // Which net/http then does not close.
	}
	sent, err := http.NewRequestWithContext(ctx, r.method, target, data)
	if err != nil {
		return nil, err
	}
	sent.Header.Set("Authorization", "Bearer "+c.token)
	if key != "" {
		sent.Header.Set("Idempotency-Key", key)
	}
	reply, err := c.http.Do(sent)
	if err != nil {
		return nil, lost(ctx, err)
	}
	if reply.StatusCode >= http.StatusMultipleChoices {
		return nil, readRefusal(reply)
	}
	return reply.Body, nil
}

// open returns the reply's body, having repeated the request where that is safe.
func (c *Client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	var key []byte
	if r.keyed {
		key = make([]byte, 16)
		if _, err := rand.Read(key); err != nil {
			return nil, err
		}
	}
	if r.body != nil {
		text, err := json.Marshal(r.body)
		if err != nil {
			return nil, err
		}
		r.data = bytes.NewReader(text)
	}
	seeker, canSeek := r.data.(io.Seeker)
	var start int64
	if canSeek {
		var err error
		start, err = seeker.Seek(0, io.SeekCurrent)
		canSeek = err == nil
	}
	repeatable := r.repeatable || r.keyed || r.method != http.MethodPost

	var end time.Time
	for pause := 20 * time.Millisecond; ; {
		reply, err := c.send(ctx, r, hex.EncodeToString(key))
		if end.IsZero() {
			end = time.Now().Add(c.RetryFor)
		}
		var refusal *Refusal
		if !errors.As(err, &refusal) || !refusal.Retryable() || !time.Now().Before(end) ||
			(!repeatable && refusal.Code == "interrupted") || (r.data != nil && !canSeek) {
			return reply, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
		if pause < time.Second {
			pause *= 2
		}
		if canSeek {
			if _, err := seeker.Seek(start, io.SeekStart); err != nil {
				return nil, err
			}
		}
	}
}

// call returns the reply's JSON. An empty reply gives the zero value.
func call[T any](ctx context.Context, c *Client, r request) (result T, err error) {
	reply, err := c.open(ctx, r)
	if err != nil {
		return result, err
	}
	defer reply.Close()
	text, err := io.ReadAll(reply)
	if err != nil {
		return result, lost(ctx, err)
	}
	if len(text) > 0 {
		if err := json.Unmarshal(text, &result); err != nil {
			return result, fmt.Errorf("the reply to %s is not as expected: %w", r.path, err)
		}
	}
	return result, nil
}

func (c *Client) do(ctx context.Context, r request) error {
	_, err := call[any](ctx, c, r)
	return err
}

// remove takes what has gone already to be as good as removed.
func (c *Client) remove(ctx context.Context, path string) error {
	err := c.do(ctx, request{method: http.MethodDelete, path: path})
	if HasCode(err, "not_found") {
		return nil
	}
	return err
}

package sandbox

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// A Sandbox is one lease of a VM.
type Sandbox struct {
	ID string

	client *Client
	user   string
}

// A Preview is a URL for one of a sandbox's ports, which needs no token.
type Preview struct {
	URL, Token string
	Expires    time.Time
}

func (s *Sandbox) path() string { return "/v1/sandboxes/" + url.PathEscape(s.ID) }

func (s *Sandbox) post(route string, body any) request {
	return request{method: http.MethodPost, path: s.path() + "/" + route, body: body}
}

func (s *Sandbox) change(ctx context.Context, route string, body any) (SandboxInfo, error) {
	r := s.post(route, body)
	r.repeatable = true
	return call[SandboxInfo](ctx, s.client, r)
}

// Info describes it.
func (s *Sandbox) Info(ctx context.Context) (SandboxInfo, error) {
	return call[SandboxInfo](ctx, s.client, request{method: http.MethodGet, path: s.path()})
}

// Fork copies its processes, memory and disk, by default once. Each copy has a lease of its own.
func (s *Sandbox) Fork(ctx context.Context, options ForkOptions) ([]*Sandbox, error) {
	r := s.post("fork", options)
	r.keyed = true
	reply, err := call[struct{ Children []string }](ctx, s.client, r)
	var children []*Sandbox
	for _, id := range reply.Children {
		children = append(children, s.client.Sandbox(id))
	}
	return children, err
}

// Snapshot saves it, durably, as a new template.
func (s *Sandbox) Snapshot(ctx context.Context, options SnapshotOptions) (Template, error) {
	return call[Template](ctx, s.client, s.post("snapshot", options))
}

// Preview returns a URL for one of its ports.
func (s *Sandbox) Preview(ctx context.Context, options PreviewOptions) (Preview, error) {
	r := s.post("previews", options)
	r.repeatable = true
	return call[Preview](ctx, s.client, r)
}

// SetNetwork replaces its policy. With Allow, it reaches only those names and public addresses.
func (s *Sandbox) SetNetwork(ctx context.Context, options NetworkOptions) error {
	return s.client.do(ctx, request{method: http.MethodPut, path: s.path() + "/network", body: options})
}

// Renew has its lease end that long from now, or for 0 the usual time.
func (s *Sandbox) Renew(ctx context.Context, ttl time.Duration) (SandboxInfo, error) {
	return s.change(ctx, "renew", RenewJSONBody{TTLMs: int(ttl.Milliseconds())})
}

// Hibernate frees its memory, until a command, a file or a preview wakes it.
func (s *Sandbox) Hibernate(ctx context.Context) (SandboxInfo, error) {
	return s.change(ctx, "hibernate", nil)
}

// Pause hibernates it, and stops its lease's clock until it is next used or woken.
func (s *Sandbox) Pause(ctx context.Context) (SandboxInfo, error) { return s.change(ctx, "pause", nil) }

// Wake has it run.
func (s *Sandbox) Wake(ctx context.Context) (SandboxInfo, error) { return s.change(ctx, "wake", nil) }

// Destroy ends its lease.
func (s *Sandbox) Destroy(ctx context.Context) error { return s.client.remove(ctx, s.path()) }

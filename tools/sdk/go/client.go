// Package sandbox is a client of vmfork-sandboxd: run code in a VM, fork it, and throw it away.
//
// Options are the bodies of the operations in docs/openapi.yaml, with durations in milliseconds.
// A command is a string, which is a script for /bin/sh, or a []string.
package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// The options of the methods with these names.
type (
	CreateOptions   = CreateSandboxJSONBody
	TemplateOptions = CreateTemplateJSONBody
	RunOptions      = ExecJSONBody
	PythonOptions   = RunPythonJSONBody
	SpawnOptions    = StartProcessJSONBody
	SessionOptions  = StartSessionJSONBody
	SendOptions     = TalkToSessionJSONBody
	ForkOptions     = ForkJSONBody
	SnapshotOptions = SnapshotJSONBody
	NetworkOptions  = SetNetworkJSONBody
	PreviewOptions  = CreatePreviewJSONBody
)

// Well short of the service's --client-timeout, lest it close one just as it is used.
const keepIdle = 10 * time.Second

// A Client is the service as one tenant sees it. Goroutines may share one.
type Client struct {
	// How long a failure that may pass is retried, unless that could run a command twice.
	RetryFor time.Duration

	base, token string
	http        *http.Client
}

func setting(given, variable string) string {
	if given == "" {
		given = os.Getenv(variable)
	}
	return strings.TrimSpace(given)
}

// NewClient takes an http or https URL or the path of a socket, and a token.
// If they are empty, they are $VMFORK_SANDBOX_URL and $VMFORK_SANDBOX_TOKEN.
func NewClient(address, token string) (*Client, error) {
	address, token = setting(address, "VMFORK_SANDBOX_URL"), setting(token, "VMFORK_SANDBOX_TOKEN")
	if address == "" || token == "" {
		return nil, errors.New("give a URL and a token, or set VMFORK_SANDBOX_URL and VMFORK_SANDBOX_TOKEN")
	}
	transport := &http.Transport{IdleConnTimeout: keepIdle, MaxIdleConnsPerHost: 64}
	base := strings.TrimSuffix(address, "/")
	if !strings.HasPrefix(address, "http://") && !strings.HasPrefix(address, "https://") {
		base = "http://" + address
		if strings.Contains(address, "/") {
			base = "http://localhost"
			transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(address, "unix:"))
			}
		}
	}
	return &Client{30 * time.Second, base, token, &http.Client{Transport: transport}}, nil
}

// Close closes its idle connections. Sandboxes last until their leases end.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Create leases a sandbox, which is destroyed after its TTL unless it is renewed.
func (c *Client) Create(ctx context.Context, template string, options CreateOptions) (*Sandbox, error) {
	options.Template = template
	made, err := call[SandboxInfo](ctx, c, request{method: http.MethodPost, path: "/v1/sandboxes", body: options, keyed: true})
	if err != nil {
		return nil, err
	}
	return c.Sandbox(made.ID), nil
}

// Sandbox returns the one with that id, without asking the service.
func (c *Client) Sandbox(id string) *Sandbox { return &Sandbox{ID: id, client: c} }

// Sandboxes lists those that have all of the labels.
func (c *Client) Sandboxes(ctx context.Context, labels map[string]string) ([]SandboxInfo, error) {
	query := url.Values{}
	if text, err := json.Marshal(labels); err == nil && len(labels) > 0 {
		query.Set("labels", string(text))
	}
	reply, err := call[struct{ Sandboxes []SandboxInfo }](ctx, c, request{method: http.MethodGet, path: "/v1/sandboxes", query: query})
	return reply.Sandboxes, err
}

func templatePath(name string) string { return "/v1/templates/" + url.PathEscape(name) }

// CreateTemplate builds it, unless the same has been built.
func (c *Client) CreateTemplate(ctx context.Context, options TemplateOptions) (Template, error) {
	return call[Template](ctx, c, request{method: http.MethodPost, path: "/v1/templates", body: options, repeatable: true})
}

// Template finds one by its name or its id.
func (c *Client) Template(ctx context.Context, name string) (Template, error) {
	return call[Template](ctx, c, request{method: http.MethodGet, path: templatePath(name)})
}

// Templates lists the tenant's own.
func (c *Client) Templates(ctx context.Context) ([]Template, error) {
	reply, err := call[struct{ Templates []Template }](ctx, c, request{method: http.MethodGet, path: "/v1/templates"})
	return reply.Templates, err
}

// SetPool says how many VMs of a template to keep ready.
func (c *Client) SetPool(ctx context.Context, name string, running, paused int) (Template, error) {
	body := UpdateTemplateJSONBody{Pool: map[string]int{"running": running, "paused": paused}}
	return call[Template](ctx, c, request{method: http.MethodPatch, path: templatePath(name), body: body})
}

// DeleteTemplate removes it. Its sandboxes live on.
func (c *Client) DeleteTemplate(ctx context.Context, name string) error {
	return c.remove(ctx, templatePath(name))
}

package sandbox

import (
	"context"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
)

// As returns the same sandbox, whose calls on files have the rights of that user.
func (s *Sandbox) As(user string) *Sandbox { return &Sandbox{s.ID, s.client, user} }

func (s *Sandbox) about(method, route, path string) request {
	query := url.Values{"path": {path}}
	if s.user != "" {
		query.Set("user", s.user)
	}
	return request{method: method, path: s.path() + "/" + route, query: query}
}

// Open returns a file's content, for the caller to close.
func (s *Sandbox) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	return s.client.open(ctx, s.about(http.MethodGet, "files", path))
}

// Read returns all of a file's content.
func (s *Sandbox) Read(ctx context.Context, path string) ([]byte, error) {
	file, err := s.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// Write writes a file as fopen would, once all of it has arrived, and makes missing directories.
// With a mode of 0, the file keeps its own.
func (s *Sandbox) Write(ctx context.Context, path string, content io.Reader, mode fs.FileMode) error {
	r := s.about(http.MethodPut, "files", path)
	r.data = content
	if mode != 0 {
		r.query.Set("mode", strconv.FormatUint(uint64(mode.Perm()), 8))
	}
	return s.client.do(ctx, r)
}

// Stat describes a file, without following a link.
func (s *Sandbox) Stat(ctx context.Context, path string) (Entry, error) {
	return call[Entry](ctx, s.client, s.about(http.MethodGet, "files/stat", path))
}

// ListFiles lists what is below a directory. A depth of 0 is any.
func (s *Sandbox) ListFiles(ctx context.Context, path string, depth int) ([]Entry, error) {
	r := s.about(http.MethodGet, "files/list", path)
	r.query.Set("depth", strconv.Itoa(depth))
	reply, err := call[struct{ Entries []Entry }](ctx, s.client, r)
	return reply.Entries, err
}

// Move renames a file, and makes missing directories.
func (s *Sandbox) Move(ctx context.Context, path, to string) (Entry, error) {
	r := s.about(http.MethodPost, "files/move", path)
	r.query.Set("to", to)
	return call[Entry](ctx, s.client, r)
}

// Remove removes a file with all that is below it. It need not exist.
func (s *Sandbox) Remove(ctx context.Context, path string) error {
	return s.client.do(ctx, s.about(http.MethodDelete, "files", path))
}

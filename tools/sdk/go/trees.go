package sandbox

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// UploadTree adds what the local directory has to the directory path.
func (s *Sandbox) UploadTree(ctx context.Context, local, path string) error {
	archive, err := os.CreateTemp("", "vmfork-tree-")
	if err != nil {
		return err
	}
	defer os.Remove(archive.Name())
	defer archive.Close()
	if err := pack(local, archive); err != nil {
		return err
	}
	if _, err := archive.Seek(0, io.SeekStart); err != nil {
		return err
	}
	r := s.about(http.MethodPut, "tree", path)
	r.data = archive
	return s.client.do(ctx, r)
}

func pack(top string, out io.Writer) error {
	archive := tar.NewWriter(out)
	err := fs.WalkDir(os.DirFS(top), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return packOne(archive, filepath.Join(top, name), name, entry)
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func packOne(archive *tar.Writer, path, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	link, _ := os.Readlink(path)
	header, err := tar.FileInfoHeader(info, link)
	if err != nil {
		return err
	}
	header.Name, header.Format = name, tar.FormatGNU
	if err := archive.WriteHeader(header); err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(archive, file)
	return err
}

// DownloadTree adds what the directory path has to the local one. It writes nothing outside that,
// and follows no link.
func (s *Sandbox) DownloadTree(ctx context.Context, path, local string) error {
	if err := os.MkdirAll(local, 0o777); err != nil {
		return err
	}
	top, err := filepath.Abs(local)
	if err == nil {
		top, err = filepath.EvalSymlinks(top)
	}
	if err != nil {
		return err
	}
	reply, err := s.client.open(ctx, s.about(http.MethodGet, "tree", path))
	if err != nil {
		return err
	}
	defer reply.Close()
	for archive := tar.NewReader(reply); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = unpackOne(archive, header, top)
		}
		if err != nil {
			return err
		}
	}
}

func unpackOne(content io.Reader, header *tar.Header, top string) error {
	path, mode := filepath.Join(top, header.Name), fs.FileMode(header.Mode).Perm()
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil || parent != filepath.Dir(path) || !strings.HasPrefix(path, top+string(filepath.Separator)) {
		return fmt.Errorf("%q leads out of %s", header.Name, top)
	}
	if old, err := os.Lstat(path); err == nil && !old.IsDir() {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return os.MkdirAll(path, mode|0o700)
	case tar.TypeSymlink:
		return os.Symlink(header.Linkname, path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if _, err := io.Copy(file, content); err != nil {
		file.Close()
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return os.Chtimes(path, header.ModTime, header.ModTime)
}

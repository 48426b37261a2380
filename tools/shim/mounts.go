package main

// A container's mounts, as a VM's.

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

const (
	loginsPath  = "/var/run/secrets/vmfork.io/registry"
	mostTextual = 64 << 10
)

type vmMount struct {
	Type     string  `json:"type"`
	Path     string  `json:"path"`
	Source   string  `json:"source,omitempty"`
	Options  string  `json:"options,omitempty"`
	Text     *string `json:"text,omitempty"`
	ReadOnly bool    `json:"read_only"`
}

// The guest has these of its own, or is not to see them.
var omitted = map[string]bool{
	"/proc": true, "/sys": true, "/sys/fs/cgroup": true, "/dev": true, "/dev/pts": true,
	"/dev/shm": true, "/dev/mqueue": true, "/etc/hostname": true, loginsPath: true,
}

func hasOption(mount specs.Mount, wanted ...string) bool {
	for _, option := range mount.Options {
		for _, each := range wanted {
			if option == each {
				return true
			}
		}
	}
	return false
}

func (c *container) mounts() (list []vmMount, err error) {
	for _, mount := range c.spec.Mounts {
		path := filepath.Clean(mount.Destination)
		switch {
		case omitted[path] || path == "/run" && mount.Type == "tmpfs":
		case hasOption(mount, "shared", "rshared"):
			return nil, fmt.Errorf("a VM's mounts cannot propagate to the host, as that on %s is to", path)
		case mount.Type == "bind" || hasOption(mount, "bind", "rbind"):
			list = append(list, bind(mount.Source, path, hasOption(mount, "ro")))
		case mount.Type == "tmpfs":
			var options []string
			for _, option := range mount.Options {
				if strings.Contains(option, "=") {
					options = append(options, option)
				}
			}
			list = append(list, vmMount{Type: "tmpfs", Path: path, Options: strings.Join(options, ",")})
		default:
			return nil, fmt.Errorf("vmfork cannot give a VM the %s mount on %s", mount.Type, path)
		}
	}
	return list, nil
}

// These two files never change, and so need no server.
func bind(source, path string, readOnly bool) vmMount {
	if path == "/etc/hosts" || path == "/etc/resolv.conf" {
		if file, err := os.Stat(source); err == nil && file.Mode().IsRegular() && file.Size() <= mostTextual {
			if content, err := os.ReadFile(source); err == nil {
				text := string(content)
				return vmMount{Type: "text", Path: path, Text: &text}
			}
		}
	}
	return vmMount{Type: "bind", Path: path, Source: source, ReadOnly: readOnly}
}

// Whether the kubelet made the source for a volume of that kind.
func isVolume(source, kind string) bool {
	return filepath.Base(filepath.Dir(source)) == "kubernetes.io~"+kind
}

// podDirectory is one that the kubelet removes with the pod, or empty.
func (c *container) podDirectory() string {
	for _, mount := range c.spec.Mounts {
		if mount.Destination == "/etc/hosts" && filepath.Base(mount.Source) == "etc-hosts" {
			return filepath.Dir(mount.Source)
		}
	}
	return ""
}

// registryEnv leads skopeo to the logins in the pod's own Secret, and to none of the node's. So the
// Secret may name no credential helper, and no other kind of volume will do: it could hold a link.
func (c *container) registryEnv() ([]string, error) {
	logins := struct {
		Auths map[string]json.RawMessage `json:"auths"`
	}{map[string]json.RawMessage{}}
	for _, mount := range c.spec.Mounts {
		if filepath.Clean(mount.Destination) != loginsPath {
			continue
		}
		if !isVolume(mount.Source, "secret") {
			return nil, fmt.Errorf("the volume on %s must be a whole Secret", loginsPath)
		}
		text, err := os.ReadFile(filepath.Join(mount.Source, ".dockerconfigjson"))
		if err != nil || json.Unmarshal(text, &logins) != nil {
			return nil, fmt.Errorf("the Secret on %s must be of type kubernetes.io/dockerconfigjson", loginsPath)
		}
	}

	file := filepath.Join(c.bundle, "auth.json")
	env := []string{"REGISTRY_AUTH_FILE=" + file, "HOME=" + c.bundle}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		if name == "PATH" || strings.HasSuffix(name, "_PROXY") || strings.HasPrefix(name, "SSL_CERT_") {
			env = append(env, variable)
		}
	}
	text, _ := json.Marshal(logins)
	return env, os.WriteFile(file, text, 0o600)
}

package main

// What a bundle asks for, and what of that a VM cannot have.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/containerd/namespaces"
	specs "github.com/opencontainers/runtime-spec/specs-go"
)

const (
	ours      = "vmfork.io/"
	cri       = "io.kubernetes.cri."
	leastRAM  = 64 << 20
	mostCPUs  = 32
	cpuPeriod = 100000
)

type container struct {
	id, bundle string
	namespace  string // containerd's.
	spec       *specs.Spec
	pod        *specs.Spec // The sandbox's, or else the same as spec.
	netns      string      // Empty if the container is to have vmfork's own network.

	from, forkOf string
	idleTimeout  time.Duration
}

func readSpec(bundle string) (*specs.Spec, error) {
	var spec specs.Spec
	text, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	if err == nil {
		err = json.Unmarshal(text, &spec)
	}
	if err == nil && (spec.Process == nil || spec.Linux == nil || spec.Root == nil) {
		err = errors.New("it is not that of a Linux container")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the specification in %s: %w", bundle, err)
	}
	return &spec, nil
}

func readContainer(ctx context.Context, id, bundle string) (c *container, err error) {
	c = &container{id: id}
	c.namespace, _ = namespaces.Namespace(ctx)
	if c.bundle, err = filepath.Abs(bundle); err != nil {
		return nil, err
	}
	if c.spec, err = readSpec(c.bundle); err != nil {
		return nil, err
	}
	c.pod = c.spec
	if c.spec.Annotations[cri+"container-type"] == "container" {
		sandbox := filepath.Base(c.spec.Annotations[cri+"sandbox-id"])
		if c.pod, err = readSpec(filepath.Join(c.bundle, "..", sandbox)); err != nil {
			return nil, err
		}
	}
	c.netns, _ = namespacePath(c.pod, specs.NetworkNamespace)
	return c, nil
}

func namespacePath(spec *specs.Spec, kind specs.LinuxNamespaceType) (path string, has bool) {
	for _, namespace := range spec.Linux.Namespaces {
		if namespace.Type == kind {
			return namespace.Path, true
		}
	}
	return "", false
}

// A sandbox is the container that stands for a pod. It gets no VM.
func (c *container) isSandbox() bool { return c.spec.Annotations[cri+"container-type"] == "sandbox" }
func (c *container) name() string    { return c.spec.Annotations[cri+"container-name"] }
func (c *container) podUID() string  { return c.pod.Annotations[cri+"sandbox-uid"] }

func (c *container) check() error {
	for _, shared := range []struct {
		kind  specs.LinuxNamespaceType
		field string
	}{{specs.NetworkNamespace, "hostNetwork"}, {specs.PIDNamespace, "hostPID"}, {specs.IPCNamespace, "hostIPC"}} {
		if _, has := namespacePath(c.pod, shared.kind); !has {
			return fmt.Errorf("vmfork cannot give a VM %s: it has a kernel of its own", shared.field)
		}
	}
	if devices := c.spec.Linux.Devices; len(devices) > 0 {
		return fmt.Errorf("vmfork cannot give a VM the host's devices, such as %s, nor so make it privileged",
			devices[0].Path)
	}
	if memory := c.memoryLimit(); memory > 0 && memory < leastRAM && !c.isSandbox() {
		return fmt.Errorf("the memory limit is the VM's RAM, and must be at least %d MiB", leastRAM>>20)
	}
	return c.readAnnotations()
}

func (c *container) readAnnotations() (err error) {
	for key, value := range c.pod.Annotations {
		switch key {
		case ours + "from":
			c.from = strings.TrimSpace(value)
		case ours + "fork-of":
			c.forkOf = strings.TrimSpace(value)
		case ours + "idle-timeout":
			if c.idleTimeout, err = time.ParseDuration(strings.TrimSpace(value)); err != nil || c.idleTimeout < 0 {
				return fmt.Errorf("the annotation %s must be a duration such as 5m, not %q", key, value)
			}
		case ours + "forkable":
			if value != "true" && value != "false" {
				return fmt.Errorf(`the annotation %s must be "true" or "false", not %q`, key, value)
			}
		case ours + "container":
		default:
			if strings.HasPrefix(key, ours) {
				return fmt.Errorf("vmfork has no annotation %s", key)
			}
		}
	}
	if c.from != "" && c.forkOf != "" {
		return fmt.Errorf("a pod has one source: give %sfrom or %sfork-of", ours, ours)
	}
	if only := c.pod.Annotations[ours+"container"]; only != "" && only != c.name() {
		c.from, c.forkOf, c.idleTimeout = "", "", 0
	}
	if c.spec.Process.Terminal && !c.hasOwnStreams() {
		return errors.New("vmfork gives no terminal to a container that is a clone, or that hibernates")
	}
	return nil
}

// Otherwise its output comes from the VM's log, which a clone has too, and which keeps no VM awake.
func (c *container) hasOwnStreams() bool { return c.from == "" && c.forkOf == "" && c.idleTimeout == 0 }

func (c *container) memoryLimit() int64 {
	if r := c.spec.Linux.Resources; r != nil && r.Memory != nil && r.Memory.Limit != nil && *r.Memory.Limit > 0 {
		return *r.Memory.Limit
	}
	return 0
}

func (c *container) cpus() int64 {
	r := c.spec.Linux.Resources
	if r == nil || r.CPU == nil || r.CPU.Quota == nil || *r.CPU.Quota <= 0 {
		return 1
	}
	period := int64(cpuPeriod)
	if r.CPU.Period != nil && *r.CPU.Period > 0 {
		period = int64(*r.CPU.Period)
	}
	if cpus := (*r.CPU.Quota + period - 1) / period; cpus < mostCPUs {
		return cpus
	}
	return mostCPUs
}

// processParams are those that vm.run and vm.exec have in common.
func processParams(process *specs.Process) params {
	user := fmt.Sprintf("%d:%d", process.User.UID, process.User.GID)
	for _, group := range process.User.AdditionalGids {
		if group != process.User.GID {
			user += fmt.Sprint(",", group)
		}
	}
	with := params{"command": process.Args, "env": process.Env, "user": user, "tty": process.Terminal}
	if process.Cwd != "" {
		with["workdir"] = process.Cwd
	}
	if size := process.ConsoleSize; size != nil {
		with["rows"], with["cols"] = size.Height, size.Width
	}
	return with
}

// machineParams are those that a snapshot or a parent fixes.
func (c *container) machineParams() params {
	with := processParams(c.spec.Process)
	var sysctls, ulimits []string
	for key, value := range c.pod.Linux.Sysctl {
		sysctls = append(sysctls, key+"="+value)
	}
	for _, limit := range c.spec.Process.Rlimits {
		name := strings.ToLower(strings.TrimPrefix(limit.Type, "RLIMIT_"))
		ulimits = append(ulimits, fmt.Sprintf("%s=%d:%d", name, limit.Soft, limit.Hard))
	}
	with["sysctls"], with["ulimits"], with["cpus"], with["read_only"] = sysctls, ulimits, c.cpus(), c.spec.Root.Readonly
	if memory := c.memoryLimit(); memory > 0 {
		with["memory"] = memory &^ (2<<20 - 1)
	}
	if model := os.Getenv("VMFORK_CPU_MODEL"); model != "" {
		with["cpu_model"] = model
	}
	return with
}

package main

// The container's cgroup, in which the daemon runs its VMM.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup2"
	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	specs "github.com/opencontainers/runtime-spec/specs-go"
)

const cgroupRoot = "/sys/fs/cgroup"

// Empty if there is none, or if it is systemd's to make and remove.
func (c *container) cgroupDirectory() string {
	if path := c.spec.Linux.CgroupsPath; path != "" && !strings.Contains(path, ":") {
		return cgroupRoot + filepath.Clean("/"+path)
	}
	return ""
}

// makeCgroup sets no limit on memory: the container's is the guest's RAM, and the pod's covers the VMM.
func (c *container) makeCgroup(ctx context.Context) (manager *cgroup2.Manager, directory string, err error) {
	if c.spec.Linux.CgroupsPath == "" {
		return nil, "", nil
	}
	if cgroups.Mode() != cgroups.Unified {
		return nil, "", errors.New("vmfork needs a node with cgroup v2")
	}
	var limits specs.LinuxResources
	if given := c.spec.Linux.Resources; given != nil {
		limits.CPU = given.CPU
	}
	resources := cgroup2.ToResources(&limits)

	group := strings.TrimPrefix(c.cgroupDirectory(), cgroupRoot)
	if parts := strings.Split(c.spec.Linux.CgroupsPath, ":"); len(parts) == 3 {
		if group, err = enterScope(ctx, parts[0], parts[1]+"-"+parts[2]+".scope", resources.CPU); err == nil {
			manager, err = cgroup2.Load(group)
		}
	} else if manager, err = cgroup2.NewManager(cgroupRoot, group, resources); err == nil {
		err = manager.ToggleControllers([]string{"cpu", "memory", "pids"}, cgroup2.Enable)
	}
	if err != nil {
		return nil, "", fmt.Errorf("making the cgroup %s: %w", c.spec.Linux.CgroupsPath, err)
	}
	return manager, cgroupRoot + group, nil
}

// enterScope moves this process, because a scope lasts only while it has one, and the VMM leaves it
// to hibernate. It returns the scope's cgroup. cgroup2.NewSystemd would ignore the slice.
func enterScope(ctx context.Context, slice, scope string, cpu *cgroup2.CPU) (string, error) {
	manager, err := systemd.NewWithContext(ctx)
	if err != nil {
		return "", err
	}
	defer manager.Close()

	properties := []systemd.Property{systemd.PropSlice(slice), systemd.PropPids(pid)}
	set := func(name string, value any) {
		properties = append(properties, systemd.Property{Name: name, Value: dbus.MakeVariant(value)})
	}
	set("Delegate", true)
	set("DefaultDependencies", false)
	if cpu != nil && cpu.Weight != nil {
		set("CPUWeight", *cpu.Weight)
	}
	var quota, period uint64
	if cpu != nil {
		if _, err := fmt.Sscan(string(cpu.Max), &quota, &period); err == nil && quota > 0 && period > 0 {
			set("CPUQuotaPerSecUSec", quota*1e6/period)
		}
	}

	outcome := make(chan string, 1)
	if _, err := manager.StartTransientUnitContext(ctx, scope, "fail", properties, outcome); err != nil {
		return "", err
	}
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case word := <-outcome:
		if word != "done" {
			return "", fmt.Errorf("systemd's job ended as %q", word)
		}
	}
	return cgroup2.PidGroupPath(os.Getpid())
}

// One that still has a VMM stays, and goes with the pod's.
func removeCgroup(directory string) { _ = syscall.Rmdir(directory) }

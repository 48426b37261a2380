package main

// The container's cgroup, in which the daemon runs its VMM.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup2"
	specs "github.com/opencontainers/runtime-spec/specs-go"
)

const cgroupRoot = "/sys/fs/cgroup"

// Empty if there is none, or if it is systemd's to make and remove.
func (c *container) cgroupDirectory() string {
	if path := c.spec.Linux.CgroupsPath; path != "" && !strings.Contains(path, ":") {
		return filepath.Join(cgroupRoot, "/", filepath.Clean("/"+path))
	}
	return ""
}

// makeCgroup sets no limit on memory: the container's is the guest's RAM, and the pod's covers the VMM.
func (c *container) makeCgroup() (manager *cgroup2.Manager, directory string, err error) {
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

	group := strings.TrimPrefix(c.cgroupDirectory(), cgroupRoot)
	if parts := strings.Split(c.spec.Linux.CgroupsPath, ":"); len(parts) == 3 {
		// A scope lasts while it has a process, and the VMM leaves it to hibernate.
		scope := parts[1] + "-" + parts[2] + ".scope"
		if _, err = cgroup2.NewSystemd(parts[0], scope, os.Getpid(), cgroup2.ToResources(&limits)); err == nil {
			group, err = cgroup2.PidGroupPath(os.Getpid())
		}
		if err == nil && filepath.Base(group) != scope {
			err = errors.New("systemd has not made the scope")
		}
		if err == nil {
			manager, err = cgroup2.Load(group)
		}
	} else if manager, err = cgroup2.NewManager(cgroupRoot, group, cgroup2.ToResources(&limits)); err == nil {
		err = manager.ToggleControllers([]string{"cpu", "memory", "pids"}, cgroup2.Enable)
	}
	if err != nil {
		return nil, "", fmt.Errorf("making the cgroup %s: %w", c.spec.Linux.CgroupsPath, err)
	}
	return manager, cgroupRoot + group, nil
}

// One that still has a VMM stays, and goes with the pod's.
func removeCgroup(directory string) { _ = syscall.Rmdir(directory) }

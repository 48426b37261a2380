// Command containerd-shim-vmfork-v2 runs one of containerd's containers as a VM of the node's
// vmforkd. docs/kubernetes.md describes what it does.
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/containerd/containerd/mount"
	"github.com/containerd/containerd/pkg/shutdown"
	"github.com/containerd/containerd/plugin"
	"github.com/containerd/containerd/runtime/v2/shim"
	"golang.org/x/sys/unix"
)

const killed = 128 + uint32(unix.SIGKILL)

func main() {
	plugin.Register(&plugin.Registration{
		Type:     plugin.TTRPCPlugin,
		ID:       "task",
		Requires: []plugin.Type{plugin.EventPlugin, plugin.InternalPlugin},
		InitFn: func(init *plugin.InitContext) (any, error) {
			publisher, err := init.GetByID(plugin.EventPlugin, "publisher")
			if err != nil {
				return nil, err
			}
			end, err := init.GetByID(plugin.InternalPlugin, "shutdown")
			if err != nil {
				return nil, err
			}
			return newService(init.Context, publisher.(shim.Publisher), end.(shutdown.Service)), nil
		},
	})
	shim.RunManager(context.Background(), manager{}, func(config *shim.Config) {
		config.NoSubreaper, config.NoReaper = true, true
	})
}

// manager serves the program's "start" and "delete", which containerd runs in the bundle.
type manager struct{}

func (manager) Name() string { return "io.containerd.vmfork.v2" }

// Start starts the process that serves one container. That runs in the container's network
// namespace, or else in an empty one, since its pid is the one that containerd is given.
func (manager) Start(ctx context.Context, id string, opts shim.StartOpts) (string, error) {
	container, err := readContainer(ctx, id, ".")
	if err != nil {
		return "", err
	}
	node, err := nodeAddresses()
	if err != nil {
		return "", err
	}
	self, err := os.Executable()
	if err != nil {
		return "", err
	}

	runtime.LockOSThread()
	if err := enterNetwork(container.netns); err != nil {
		return "", fmt.Errorf("entering the network namespace %s: %w", container.netns, err)
	}
	address, socket, err := listen(ctx, opts.Address, id)
	if err != nil {
		return "", err
	}
	server := exec.Command(self, os.Args[1:len(os.Args)-1]...)
	server.Env = append(os.Environ(), nodeVariable+"="+node)
	server.ExtraFiles = []*os.File{socket}
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := server.Start(); err != nil {
		_ = shim.RemoveSocket(address)
		return "", err
	}
	return address, shim.AdjustOOMScore(server.Process.Pid)
}

func enterNetwork(path string) error {
	if path == "" {
		return unix.Unshare(unix.CLONE_NEWNET)
	}
	space, err := os.Open(path)
	if err != nil {
		return err
	}
	defer space.Close()
	return unix.Setns(int(space.Fd()), unix.CLONE_NEWNET)
}

func listen(ctx context.Context, containerd, id string) (string, *os.File, error) {
	address, err := shim.SocketAddress(ctx, containerd, id)
	if err != nil {
		return "", nil, err
	}
	_ = shim.RemoveSocket(address) // That of a shim which was killed.
	listener, err := shim.NewSocket(address)
	if err != nil {
		return "", nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := shim.WriteAddress("address", address); err != nil {
		return "", nil, err
	}
	socket, err := listener.File()
	return address, socket, err
}

// Stop cleans up after a shim that has died. Its VM runs on, for the container's next start.
func (manager) Stop(ctx context.Context, id string) (shim.StopStatus, error) {
	if address, err := shim.ReadAddress("address"); err == nil {
		_ = shim.RemoveSocket(address)
	}
	if container, err := readContainer(ctx, id, "."); err == nil {
		removeCgroup(container.cgroupDirectory())
	}
	return shim.StopStatus{ExitStatus: int(killed), ExitedAt: time.Now()}, mount.UnmountAll("rootfs", 0)
}

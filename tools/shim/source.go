package main

// Makes a container's VM: from its image, from a snapshot, as a fork, or from one that was left.

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/mount"
)

const (
	labelPodName   = "io.kubernetes.pod.name"
	labelNamespace = "io.kubernetes.pod.namespace"
	labelPodUID    = "io.kubernetes.pod.uid"
	labelContainer = "io.kubernetes.container.name"
	labelForkable  = ours + "forkable"
	labelDirectory = ours + "pod-directory"
	labelPlace     = ours + "place" // The same for every start of one container.
	labelVM        = ours + "vm"    // Its name. Whatever is cloned from it with vmctl has another.
)

var notInName = regexp.MustCompile(`^[^A-Za-z0-9]+|[^A-Za-z0-9_.-]`)

func (c *container) newName() string {
	stem := c.pod.Annotations[cri+"sandbox-name"]
	if stem == "" {
		stem = c.id
	}
	random := make([]byte, 4)
	_, _ = rand.Read(random)
	return notInName.ReplaceAllString(fmt.Sprintf("%.50s-%x", stem, random), "")
}

func (c *container) place() string {
	if c.podUID() != "" {
		return c.podUID() + "/" + c.name()
	}
	return c.namespace + "/" + c.id
}

// managed lists the VMs that shims have made.
func managed(ctx context.Context) (vms []vm, err error) {
	var list struct{ VMs []vm }
	err = call(ctx, "vm.list", params{"all": true}, &list)
	for _, each := range list.VMs {
		if each.Labels[labelVM] == each.Name {
			vms = append(vms, each)
		}
	}
	return vms, err
}

// sweep removes the VMs that dead shims have left: this pod's, and those of pods that have gone.
func (c *container) sweep(ctx context.Context) error {
	vms, err := managed(ctx)
	for _, each := range vms {
		directory := each.Labels[labelDirectory]
		_, missing := os.Stat(directory)
		if err == nil && (c.podUID() != "" && each.Labels[labelPodUID] == c.podUID() ||
			directory != "" && errors.Is(missing, fs.ErrNotExist)) {
			err = remove(ctx, each.ID)
		}
	}
	return err
}

// launch is one making of a VM.
type launch struct {
	*container
	name, cgroup string
	rootfs       []*types.Mount
	mounts       []vmMount
	hasStdin     bool
	others       []vm
}

// findOthers refuses a container that would run beside another of its pod.
func (l *launch) findOthers(ctx context.Context) (err error) {
	l.others, err = managed(ctx)
	for _, other := range l.others {
		if l.podUID() != "" && other.Labels[labelPodUID] == l.podUID() &&
			other.Labels[labelPlace] != l.place() && !other.hasEnded() {
			return fmt.Errorf("vmfork runs one container of a pod at a time, so no sidecars, and %s is running",
				other.Labels[labelContainer])
		}
	}
	return err
}

// run returns the main command's streams, if the container has its own.
func (l *launch) run(ctx context.Context) (net.Conn, error) {
	for _, other := range l.others {
		if other.Labels[labelPlace] != l.place() {
			continue
		}
		if !other.hasEnded() {
			return nil, l.adopt(ctx, other)
		}
		if err := remove(ctx, other.ID); err != nil {
			return nil, err
		}
	}
	switch {
	case l.forkOf != "":
		return nil, l.forkPod(ctx)
	case l.from != "":
		return nil, l.restore(ctx)
	}
	return l.boot(ctx)
}

// settle adds what the container decides whatever its source is. The labels override a snapshot's.
// RAM is borrowed because a cgroup that is little larger than it would throttle writes to a file.
func (l *launch) settle(with params) params {
	with["name"], with["ram"], with["network"] = l.name, "borrowed", "nat"
	with["mounts"], with["env"], with["idle_timeout_ms"] = l.mounts, l.spec.Process.Env, l.idleTimeout.Milliseconds()
	with["labels"] = map[string]string{
		labelVM: l.name, labelPlace: l.place(), labelDirectory: l.podDirectory(),
		labelPodName:   l.pod.Annotations[cri+"sandbox-name"],
		labelNamespace: l.pod.Annotations[cri+"sandbox-namespace"],
		labelPodUID:    l.podUID(),
		labelContainer: l.container.name(),
		labelForkable:  l.pod.Annotations[labelForkable],
	}
	for key, value := range map[string]string{"netns": l.netns, "cgroup": l.cgroup, "hostname": l.pod.Hostname} {
		if value != "" {
			with[key] = value
		}
	}
	return with
}

func (l *launch) boot(ctx context.Context) (net.Conn, error) {
	with := l.settle(l.machineParams())
	with["attach"], with["stdin"] = l.hasOwnStreams(), l.hasStdin && l.hasOwnStreams()

	root, image := l.spec.Root.Path, imageName(l.rootfs)
	if !filepath.IsAbs(root) {
		root = filepath.Join(l.bundle, root)
	}
	if image == "" || call(ctx, "image.pull", params{"image": image, "pull": "never"}, nil) != nil {
		defer func() { _ = mount.UnmountAll(filepath.Join(l.bundle, "rootfs"), 0) }()
		for _, each := range l.rootfs {
			if err := (&mount.Mount{Type: each.Type, Source: each.Source, Options: each.Options}).Mount(root); err != nil {
				return nil, fmt.Errorf("mounting the image: %w", err)
			}
		}
		if image == "" {
			with["rootfs"] = root
			return open(ctx, "vm.run", with, nil)
		}
		if err := call(ctx, "image.import", params{"rootfs": root, "tag": image, "if_missing": true}, nil); err != nil {
			return nil, err
		}
	}
	with["image"], with["pull"] = image, "never"
	return open(ctx, "vm.run", with, nil)
}

// imageName stands for the layers of an overlay that has nothing on top. Otherwise it is empty.
func imageName(rootfs []*types.Mount) string {
	if len(rootfs) != 1 || rootfs[0].Type != "overlay" {
		return ""
	}
	hash := sha256.New()
	for _, option := range rootfs[0].Options {
		switch key, value, _ := strings.Cut(option, "="); key {
		case "upperdir":
			if entries, err := os.ReadDir(value); err != nil || len(entries) > 0 {
				return ""
			}
		case "lowerdir":
			// With their dates, since a containerd that was reset uses the same paths again.
			for _, layer := range strings.Split(value, ":") {
				var status syscall.Stat_t
				if syscall.Stat(layer, &status) != nil {
					return ""
				}
				fmt.Fprintln(hash, layer, status.Ino, status.Ctim)
			}
		}
	}
	return fmt.Sprintf("localhost/containerd:%.16x", hash.Sum(nil))
}

func (l *launch) checkFits(memory int64, source string) error {
	if limit := l.memoryLimit(); limit > 0 && memory > limit {
		return fmt.Errorf("%s has %d MiB of RAM, which is over the container's memory limit", source, memory>>20)
	}
	return nil
}

// The registry is asked every time, so that what one namespace has pulled is not another's to use.
func (l *launch) restore(ctx context.Context) error {
	env, err := l.registryEnv()
	if err != nil {
		return err
	}
	var snapshot struct {
		Name   string
		Memory int64
	}
	if err := call(ctx, "snapshot.pull", params{"reference": l.from, "registry_env": env}, &snapshot); err != nil {
		advice := "a pod's logins are in a Secret that it mounts on " + loginsPath
		return errors.New(strings.Replace(err.Error(), "`skopeo login`", "a login ("+advice+")", 1))
	}
	if err := l.checkFits(snapshot.Memory, l.from); err != nil {
		return err
	}
	return call(ctx, "vm.run", l.settle(params{"from": snapshot.Name, "restart": "no", "no_health_check": true}), nil)
}

// Every refusal is the same, so that none tells of a pod that allows no fork.
func (l *launch) forkPod(ctx context.Context) error {
	namespace := l.pod.Annotations[cri+"sandbox-namespace"]
	for _, parent := range l.others {
		if labels := parent.Labels; labels[labelPodName] == l.forkOf && labels[labelNamespace] == namespace &&
			labels[labelContainer] == l.container.name() && labels[labelForkable] == "true" && !parent.hasEnded() {
			if err := l.checkFits(parent.Memory, "the pod "+l.forkOf); err != nil {
				return err
			}
			return l.fork(ctx, parent, true)
		}
	}
	return fmt.Errorf(`cannot fork %s/%s: this node has no such pod with a running container %q and the annotation %s: "true"`,
		namespace, l.forkOf, l.container.name(), labelForkable)
}

// The child keeps its copies of the parent's emptyDirs, and has its own of every other volume.
func (l *launch) fork(ctx context.Context, parent vm, copiesEmptyDirs bool) error {
	for _, theirs := range parent.Mounts {
		at := 0
		for at < len(l.mounts) && l.mounts[at].Path != theirs.Path {
			at++
		}
		switch {
		case at == len(l.mounts) && theirs.Home == "host":
			return fmt.Errorf("cannot fork %s: it has a volume on %s, and this container has none", parent.Name, theirs.Path)
		case at == len(l.mounts):
		case theirs.Type == "tmpfs" ||
			isVolume(l.mounts[at].Source, "empty-dir") && !theirs.ReadOnly && (copiesEmptyDirs || theirs.Home == "vm"):
			l.mounts = append(l.mounts[:at], l.mounts[at+1:]...)
		}
	}
	return call(ctx, "vm.fork", l.settle(params{"vm": parent.ID}), nil)
}

// adopt goes on from the VM of a shim that has died. A fork takes the new container's cgroup, mounts
// and network. If that fails, the old VM is left paused for the next start to try again.
func (l *launch) adopt(ctx context.Context, old vm) error {
	var err error
	if old.State == "running" {
		err = call(ctx, "vm.pause", params{"vm": old.ID}, nil)
	}
	if err == nil {
		err = call(ctx, "vm.update", params{"vm": old.ID, "network": "none"}, nil)
	}
	if err == nil {
		err = l.fork(ctx, old, false)
	}
	if err != nil {
		return fmt.Errorf("going on from the VM %s, which `vmctl rm -f` would discard: %w", old.Name, err)
	}
	return remove(ctx, old.ID)
}

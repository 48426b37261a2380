package main

// containerd's task service, for one container.

import (
	"context"
	"encoding/json"
	"os"
	"sync"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/containerd/containerd/api/events"
	api "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/errdefs"
	"github.com/containerd/containerd/pkg/shutdown"
	"github.com/containerd/containerd/protobuf"
	"github.com/containerd/containerd/protobuf/types"
	"github.com/containerd/containerd/runtime"
	"github.com/containerd/containerd/runtime/v2/shim"
	"github.com/containerd/log"
	"github.com/containerd/ttrpc"
	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// A guest's processes have no pid on the host, so all of them go by this one.
var pid = uint32(os.Getpid())

var done = &types.Empty{}

type event struct {
	topic string // Empty for the last.
	body  any
}

type service struct {
	ctx    context.Context
	events chan event

	// Create sets these three, before there is any process.
	launch *launch
	guest  *guest
	cgroup *cgroup2.Manager

	sync.Mutex // Never held while the daemon or a guest is waited for.
	processes  map[string]*process
}

func newService(ctx context.Context, publisher shim.Publisher, end shutdown.Service) *service {
	s := &service{ctx: ctx, events: make(chan event, 1024), processes: map[string]*process{}}
	go func() {
		defer publisher.Close()
		for event := range s.events {
			if event.topic == "" {
				end.Shutdown()
				return
			}
			if err := publisher.Publish(ctx, event.topic, event.body); err != nil {
				log.G(ctx).WithError(err).Warn("publishing an event")
			}
		}
	}()
	return s
}

func (s *service) RegisterTTRPC(server *ttrpc.Server) error {
	api.RegisterTaskService(server, s)
	return nil
}

// with calls act under the mutex.
func (s *service) with(id string, act func(*process) error) error {
	s.Lock()
	defer s.Unlock()
	if p := s.processes[id]; p != nil {
		return act(p)
	}
	return errdefs.ToGRPCf(errdefs.ErrNotFound, "no process %q", id)
}

func (s *service) find(id string) (found *process, err error) {
	err = s.with(id, func(p *process) error {
		found = p
		return nil
	})
	return found, err
}

// exit is called under the mutex.
func (s *service) exit(p *process, status uint32) {
	if p.status == task.Status_STOPPED {
		return
	}
	p.status, p.exitStatus, p.exitedAt = task.Status_STOPPED, status, time.Now()
	p.closeFiles()
	close(p.exited)

	id := p.id
	if id == "" {
		id = s.launch.id
	}
	s.events <- event{runtime.TaskExitEventTopic, &events.TaskExit{ContainerID: s.launch.id, ID: id, Pid: pid, ExitStatus: status,
		ExitedAt: protobuf.ToTimestamp(p.exitedAt)}}
}

func (s *service) Create(ctx context.Context, r *api.CreateTaskRequest) (*api.CreateTaskResponse, error) {
	if r.Checkpoint != "" {
		_, err := s.Checkpoint(ctx, nil)
		return nil, err
	}
	c, err := readContainer(ctx, r.ID, r.Bundle)
	if err != nil {
		return nil, err
	}
	l := &launch{container: c, name: c.newName(), rootfs: r.Rootfs, hasStdin: r.Stdin != ""}
	if err := c.check(); err != nil {
		return nil, err
	}
	if l.mounts, err = c.mounts(); err != nil {
		return nil, err
	}
	main, err := newProcess("", c.spec.Process, r.Stdin, r.Stdout, r.Stderr)
	if err != nil {
		return nil, err
	}
	cgroup, directory, err := c.makeCgroup(ctx)
	if err != nil {
		return nil, err
	}
	l.cgroup = directory

	s.Lock()
	defer s.Unlock()
	s.launch, s.cgroup, s.processes[""] = l, cgroup, main
	s.guest = &guest{name: l.name, answers: answers{last: map[string]answer{}}}
	s.events <- event{runtime.TaskCreateEventTopic, &events.TaskCreate{ContainerID: r.ID, Bundle: r.Bundle, Rootfs: r.Rootfs, Pid: pid,
		IO: &events.TaskIO{Stdin: r.Stdin, Stdout: r.Stdout, Stderr: r.Stderr, Terminal: r.Terminal}}}
	return &api.CreateTaskResponse{Pid: pid}, nil
}

func (s *service) Exec(ctx context.Context, r *api.ExecProcessRequest) (*types.Empty, error) {
	var spec specs.Process
	if err := json.Unmarshal(r.Spec.GetValue(), &spec); err != nil {
		return nil, err
	}
	return done, s.with("", func(*process) error {
		if s.processes[r.ExecID] != nil {
			return errdefs.ToGRPCf(errdefs.ErrAlreadyExists, "the process %q", r.ExecID)
		}
		p, err := newProcess(r.ExecID, &spec, r.Stdin, r.Stdout, r.Stderr)
		if err != nil {
			return err
		}
		// Of the kubelet's execs, only a probe has a time limit: neither a hook nor a user's has.
		_, hasLimit := ctx.Deadline()
		p.isProbe = hasLimit && s.launch.idleTimeout > 0 && s.launch.podUID() != ""
		s.processes[r.ExecID] = p
		s.events <- event{runtime.TaskExecAddedEventTopic, &events.TaskExecAdded{ContainerID: r.ID, ExecID: r.ExecID}}
		return nil
	})
}

func (s *service) Start(ctx context.Context, r *api.StartRequest) (*api.StartResponse, error) {
	var p *process
	var life context.Context
	if err := s.with(r.ExecID, func(found *process) error {
		if p = found; p.status != task.Status_CREATED || p.isStarting {
			return errdefs.ToGRPCf(errdefs.ErrFailedPrecondition, "the process has been started")
		}
		p.isStarting = true
		life, p.abandon = context.WithCancel(s.ctx)
		return nil
	}); err != nil {
		return nil, err
	}

	// A Kill meanwhile hangs up on the daemon, which undoes what it had begun.
	starting, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-life.Done():
			cancel()
		case <-starting.Done():
		}
	}()
	var streams *stream
	var wait waiter
	var err error
	if r.ExecID == "" {
		streams, wait, err = s.startMain(starting, p)
	} else {
		streams, wait, err = s.startExec(starting, life, p)
	}

	s.Lock()
	defer s.Unlock()
	if err == nil {
		err = life.Err()
	}
	if err != nil {
		if streams != nil {
			streams.Close()
		}
		s.exit(p, 128)
		return nil, err
	}
	p.status = task.Status_RUNNING
	if streams != nil {
		p.attach(streams)
	}
	if r.ExecID == "" {
		s.events <- event{runtime.TaskStartEventTopic, &events.TaskStart{ContainerID: r.ID, Pid: pid}}
	} else {
		s.events <- event{runtime.TaskExecStartedEventTopic, &events.TaskExecStarted{ContainerID: r.ID, ExecID: r.ExecID, Pid: pid}}
	}
	if wait != nil {
		go func() {
			status := wait()
			s.Lock()
			defer s.Unlock()
			s.exit(p, status)
		}()
	}
	return &api.StartResponse{Pid: pid}, nil
}

func (s *service) Kill(ctx context.Context, r *api.KillRequest) (*types.Empty, error) {
	send := func() error { return nil }
	if err := s.with(r.ExecID, func(p *process) error {
		switch streams := p.streams; {
		case p.status == task.Status_STOPPED:
			return errdefs.ToGRPCf(errdefs.ErrNotFound, "the process has already finished")
		case !p.isStarting || r.ExecID == "" && s.launch.isSandbox():
			s.exit(p, 128+r.Signal)
		case p.status == task.Status_CREATED || r.ExecID != "" && (streams == nil || 128+r.Signal == killed):
			p.abandon()
		case r.ExecID != "":
			send = func() error { return streams.signal(r.Signal) }
		default:
			send = func() error { return s.guest.signal(ctx, r.Signal) }
		}
		return nil
	}); err != nil {
		return nil, err
	}
	err := send()
	if err != nil && r.ExecID == "" {
		if now, missing := inspect(ctx, s.guest.name); hasCode(missing, notFound) || now.hasEnded() || now.Transition == "stopping" {
			return done, nil
		}
	}
	return done, err
}

func (s *service) Wait(ctx context.Context, r *api.WaitRequest) (*api.WaitResponse, error) {
	p, err := s.find(r.ExecID)
	if err != nil {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-p.exited:
		return &api.WaitResponse{ExitStatus: p.exitStatus, ExitedAt: protobuf.ToTimestamp(p.exitedAt)}, nil
	}
}

func (s *service) Delete(ctx context.Context, r *api.DeleteRequest) (*api.DeleteResponse, error) {
	var response *api.DeleteResponse
	if err := s.with(r.ExecID, func(p *process) error {
		if p.isStarting && p.status != task.Status_STOPPED {
			return errdefs.ToGRPCf(errdefs.ErrFailedPrecondition, "the process is running")
		}
		s.exit(p, 0)
		if p.abandon != nil {
			p.abandon()
		}
		response = &api.DeleteResponse{Pid: pid, ExitStatus: p.exitStatus, ExitedAt: protobuf.ToTimestamp(p.exitedAt)}
		return nil
	}); err != nil {
		return nil, err
	}

	if r.ExecID == "" {
		if err := s.clear(ctx); err != nil {
			return nil, err
		}
		s.events <- event{runtime.TaskDeleteEventTopic, &events.TaskDelete{ContainerID: r.ID, Pid: pid, ExitStatus: response.ExitStatus, ExitedAt: response.ExitedAt}}
	}
	s.Lock()
	defer s.Unlock()
	delete(s.processes, r.ExecID)
	return response, nil
}

func (s *service) clear(ctx context.Context) (err error) {
	if s.launch.isSandbox() {
		err = s.launch.sweep(ctx)
	} else {
		err = remove(ctx, s.guest.name)
	}
	if err == nil {
		removeCgroup(s.launch.cgroupDirectory())
	}
	return err
}

func (s *service) State(_ context.Context, r *api.StateRequest) (response *api.StateResponse, err error) {
	err = s.with(r.ExecID, func(p *process) error {
		response = &api.StateResponse{ID: r.ID, ExecID: r.ExecID, Bundle: s.launch.bundle, Pid: pid, Status: p.status,
			Stdin: p.paths[0], Stdout: p.paths[1], Stderr: p.paths[2], Terminal: p.spec.Terminal,
			ExitStatus: p.exitStatus, ExitedAt: protobuf.ToTimestamp(p.exitedAt)}
		return nil
	})
	return response, err
}

func (s *service) ResizePty(_ context.Context, r *api.ResizePtyRequest) (*types.Empty, error) {
	var streams *stream
	err := s.with(r.ExecID, func(p *process) error {
		p.spec.ConsoleSize, streams = &specs.Box{Height: uint(r.Height), Width: uint(r.Width)}, p.streams
		return nil
	})
	if streams != nil {
		_ = streams.resize(r.Height, r.Width)
	}
	return done, err
}

func (s *service) CloseIO(_ context.Context, r *api.CloseIORequest) (*types.Empty, error) {
	return done, s.with(r.ExecID, func(p *process) error {
		p.stdinKeeper.Close()
		return nil
	})
}

func (s *service) change(ctx context.Context, method string, from, to task.Status, news event) (*types.Empty, error) {
	if _, err := s.find(""); err != nil {
		return nil, err
	}
	if err := call(ctx, method, params{"vm": s.guest.name}, nil); err != nil {
		return nil, err
	}
	return done, s.with("", func(p *process) error {
		if p.status == from {
			p.status = to
			s.events <- news
		}
		return nil
	})
}

func (s *service) Pause(ctx context.Context, r *api.PauseRequest) (*types.Empty, error) {
	return s.change(ctx, "vm.pause", task.Status_RUNNING, task.Status_PAUSED, event{runtime.TaskPausedEventTopic, &events.TaskPaused{ContainerID: r.ID}})
}

func (s *service) Resume(ctx context.Context, r *api.ResumeRequest) (*types.Empty, error) {
	return s.change(ctx, "vm.resume", task.Status_PAUSED, task.Status_RUNNING, event{runtime.TaskResumedEventTopic, &events.TaskResumed{ContainerID: r.ID}})
}

func (s *service) Stats(context.Context, *api.StatsRequest) (*api.StatsResponse, error) {
	if _, err := s.find(""); err != nil || s.cgroup == nil {
		return nil, errdefs.ToGRPCf(errdefs.ErrNotFound, "the container has no cgroup")
	}
	metrics, err := s.cgroup.Stat()
	if err != nil {
		return nil, err
	}
	stats, err := protobuf.MarshalAnyToProto(metrics)
	return &api.StatsResponse{Stats: stats}, err
}

func (s *service) Pids(context.Context, *api.PidsRequest) (*api.PidsResponse, error) {
	return &api.PidsResponse{Processes: []*task.ProcessInfo{{Pid: pid}}}, nil
}

func (s *service) Connect(context.Context, *api.ConnectRequest) (*api.ConnectResponse, error) {
	return &api.ConnectResponse{ShimPid: pid, TaskPid: pid}, nil
}

func (s *service) Update(context.Context, *api.UpdateTaskRequest) (*types.Empty, error) {
	return nil, errdefs.ToGRPCf(errdefs.ErrNotImplemented, "a VM keeps the size that it started with")
}

func (s *service) Checkpoint(context.Context, *api.CheckpointTaskRequest) (*types.Empty, error) {
	return nil, errdefs.ToGRPCf(errdefs.ErrNotImplemented, "vmfork has no checkpoints: use `vmctl snapshot`")
}

// Shutdown comes after the events that are waiting.
func (s *service) Shutdown(context.Context, *api.ShutdownRequest) (*types.Empty, error) {
	if _, err := s.find(""); err != nil {
		s.events <- event{}
	}
	return done, nil
}

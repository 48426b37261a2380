package main

// A command's streams, in the frames of src/wire/agent_protocol.h. The guest is untrusted.

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
)

const (
	frameStdin    = 48
	frameSignal   = 49
	frameResize   = 50
	frameStdout   = 64
	frameStderr   = 65
	frameStdinAck = 66
	frameExit     = 67

	maxPayload  = 64 << 10
	stdinWindow = 256 << 10
)

var le = binary.LittleEndian

type stream struct {
	net.Conn
	changed        *sync.Cond // Guards the next two.
	unacknowledged int
	hasEnded       bool
}

func newStream(connection net.Conn) *stream {
	return &stream{Conn: connection, changed: sync.NewCond(&sync.Mutex{})}
}

// One write is one frame, however many goroutines send.
func (s *stream) send(kind uint32, payload []byte) error {
	header := le.AppendUint32(le.AppendUint32(nil, kind), uint32(len(payload)))
	_, err := s.Write(append(header, payload...))
	return err
}

func (s *stream) signal(number uint32) error {
	return s.send(frameSignal, le.AppendUint32(nil, number))
}

func (s *stream) resize(rows, columns uint32) error {
	return s.send(frameResize, le.AppendUint16(le.AppendUint16(nil, uint16(rows)), uint16(columns)))
}

// feed sends all of input, and then its end.
func (s *stream) feed(input io.Reader) {
	buffer := make([]byte, maxPayload)
	for {
		size, err := input.Read(buffer)
		if size > 0 && (!s.awaitRoom(size) || s.send(frameStdin, buffer[:size]) != nil) {
			return
		}
		if err != nil {
			_ = s.send(frameStdin, nil)
			return
		}
	}
}

func (s *stream) awaitRoom(size int) bool {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	for s.unacknowledged+size > stdinWindow && !s.hasEnded {
		s.changed.Wait()
	}
	s.unacknowledged += size
	return !s.hasEnded
}

func (s *stream) change(how func()) {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	how()
	s.changed.Broadcast()
}

// drain copies the command's output, closes the stream, and returns the exit status.
func (s *stream) drain(stdout, stderr io.Writer) (uint32, error) {
	defer s.Close()
	defer s.change(func() { s.hasEnded = true })

	for buffer := make([]byte, maxPayload); ; {
		if _, err := io.ReadFull(s, buffer[:8]); err != nil {
			return killed, err
		}
		kind, size := le.Uint32(buffer), le.Uint32(buffer[4:])
		if size > maxPayload {
			return killed, fmt.Errorf("the guest sent a frame of %d bytes", size)
		}
		payload := buffer[:size]
		_, err := io.ReadFull(s, payload)
		switch {
		case err != nil:
		case kind == frameStdout:
			_, err = stdout.Write(payload)
		case kind == frameStderr:
			_, err = stderr.Write(payload)
		case kind == frameStdinAck && size >= 4:
			s.change(func() { s.unacknowledged -= int(le.Uint32(payload)) })
		case kind == frameExit && size >= 4:
			return le.Uint32(payload) & 0xff, nil
		}
		if err != nil {
			return killed, err
		}
	}
}

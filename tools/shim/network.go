package main

// Puts the VM behind the pod's address. This process is in the pod's network namespace, where the
// daemon makes the VM's tap.

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	guestAddress = "192.0.0.2"
	nodeVariable = "VMFORK_NODE_ADDRESSES"
)

// In this format, [1] is the relay's port and [2] the addresses that probes come from. A port is
// relayed for them only once the guest has accepted a connection on it, since the relay accepts all.
const rules = `
add table ip vmfork
delete table ip vmfork
table ip vmfork {
	set open { type inet_service; flags dynamic; size 1024; }
	chain check { type filter hook prerouting priority mangle
		iifname tap0 ip saddr != 192.0.0.2 drop
		iifname tap0 ct state invalid drop
	}
	chain inbound { type nat hook prerouting priority dstnat
		ip saddr { %[2]s } tcp dport @open dnat to 192.0.0.1:%[1]d
		ip daddr != 192.0.0.1 fib daddr type local dnat to 192.0.0.2
	}
	chain forward { type filter hook forward priority filter
		tcp flags syn tcp option maxseg size set rt mtu
		iifname tap0 tcp flags & (syn | ack) == syn | ack add @open { tcp sport }
	}
	chain outbound { type nat hook postrouting priority srcnat
		ip saddr 192.0.0.2 masquerade
	}
	chain loopback { type nat hook output priority -100
		ip daddr 127.0.0.0/8 ip protocol tcp dnat to 127.0.0.1:%[1]d
	}
	chain input { type filter hook input priority filter
		iifname tap0 ct state new ip protocol tcp reject
	}
}`

func nodeAddresses() (string, error) {
	all, err := net.InterfaceAddrs()
	unique := map[string]bool{}
	var list []string
	for _, each := range all {
		if network, _ := each.(*net.IPNet); network != nil && network.IP.To4() != nil && !unique[network.IP.String()] {
			unique[network.IP.String()] = true
			list = append(list, network.IP.String())
		}
	}
	return strings.Join(list, ","), err
}

func nft(script string) error {
	command := exec.Command("nft", "-f", "-")
	command.Stdin = strings.NewReader(script)
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("nft, of the package nftables: %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// connect has the namespace's packets go to the guest. The relay gets the connections to the
// loopback, which port-forward makes, and those from the node to a guest that hibernates.
func (g *guest) connect(ctx context.Context, hibernates bool) error {
	relay, err := net.ListenTCP("tcp4", nil)
	if err != nil {
		return err
	}
	probers := "0.0.0.0"
	if node := os.Getenv(nodeVariable); hibernates && node != "" {
		probers = node
	}
	if err := nft(fmt.Sprintf(rules, relay.Addr().(*net.TCPAddr).Port, probers)); err != nil {
		return err
	}
	// A rollback, or a fork that takes a VM's place, can take its connections out of their windows.
	for _, setting := range []string{"ipv4/ip_forward", "netfilter/nf_conntrack_tcp_be_liberal"} {
		if err := os.WriteFile("/proc/sys/net/"+setting, []byte("1"), 0); err != nil {
			return err
		}
	}

	go func() {
		for {
			if client, err := relay.AcceptTCP(); err == nil {
				go g.relay(ctx, client)
			} else {
				time.Sleep(retryInterval)
			}
		}
	}()
	return nil
}

func originalDestination(client *net.TCPConn) (address net.TCPAddr, err error) {
	socket, err := client.SyscallConn()
	if err != nil {
		return address, err
	}
	_ = socket.Control(func(fd uintptr) {
		// This getter's struct is large enough for the sockaddr_in that comes.
		var got *unix.IPv6Mreq
		if got, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); err == nil {
			address = net.TCPAddr{IP: got.Multiaddr[4:8], Port: int(binary.BigEndian.Uint16(got.Multiaddr[2:]))}
		}
	})
	return address, err
}

func (g *guest) relay(ctx context.Context, client *net.TCPConn) {
	defer client.Close()
	destination, err := originalDestination(client)
	if err != nil {
		return
	}
	if destination.IP.IsLoopback() {
		if tunnel, err := open(ctx, "vm.connect", params{"vm": g.name, "port": destination.Port}, nil); err == nil {
			streams := newStream(tunnel)
			go streams.feed(client)
			_, _ = streams.drain(client, io.Discard)
		}
		return
	}

	first, isAnswered := g.answerIfProbe(ctx, client, destination.Port)
	if isAnswered {
		return
	}
	server, err := net.DialTCP("tcp4", nil, &net.TCPAddr{IP: net.ParseIP(guestAddress), Port: destination.Port})
	if err != nil {
		closePort(destination.Port)
		return
	}
	defer server.Close()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(server, io.MultiReader(bytes.NewReader(first), client))
		_ = server.CloseWrite()
	}()
	_, _ = io.Copy(client, server)
	_ = client.CloseWrite()
	<-sent
}

// closePort has the node's connections go straight to the guest again, which can refuse them.
func closePort(port int) { _ = nft(fmt.Sprintf("delete element ip vmfork open { %d }", port)) }

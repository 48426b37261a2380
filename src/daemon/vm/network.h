/*
 * A VM's network: its link, its name server, its policy and its ports. It has one from its start
 * until it stops, through hibernations and rollbacks. The caller has acquired the VM.
 */
#pragma once

#include "daemon/vm/vm.h"
#include "net/pool.h"

int network_init(const char *subnet, struct error *err);

/*
 * Gives the VM the network that `spec` asks for, unless it has one. Its ports are reserved, and
 * `spec` is replaced by one that names them, but they lead nowhere until network_publish(). A VM
 * that has had no address takes the link *ready, unless that is NULL.
 */
int network_connect(struct vm *vm, struct spec *spec, struct link **ready, struct error *err);
int network_publish(struct vm *vm, struct error *err);
void network_disconnect(struct vm *vm);

/*
 * For a starting daemon: takes back the `tap` of a VMM, or for -1 makes a new one. A port that has
 * been taken meanwhile is left out. Once the firewall has recovered, network_resume() is due.
 */
int network_recover(struct vm *vm, int tap, struct error *err);
void network_resume(struct vm *vm);

int network_set_policy(struct vm *vm, const struct spec *spec, struct error *err);

/* For a VM whose name or stack changes: before, and after. */
void network_leave_stack(struct vm *vm);
int network_rejoin_stack(struct vm *vm, struct error *err);

/* Reserves the ports of `old` that it does not hold now, for network_move_ports(); or gives NULL.
 */
struct network *network_claim_ports(const struct vm *old, struct error *err);
void network_release_ports(struct network **ports);

/*
 * Gives `to` the published ports of `from` in place of its own, with no moment between. Without a
 * `to`, they are closed. Takes *claimed, which may be NULL.
 */
int network_move_ports(struct vm *from, struct vm *to, struct network **claimed, struct error *err);

/* The VM's tap, which the caller must not close, or -1 if it has no network. */
int network_tap(const struct vm *vm);

/* The first has JOB_WAKE run once a packet waits in the VM's tap, and the second undoes that. */
int network_await_packet(struct vm *vm, struct error *err);
void network_stop_waiting(struct vm *vm);
void network_drop_packets(const struct vm *vm);

/* Under the VM's mutex: adds `ip` and `ports`, as docs/socket.yaml describes them. */
void network_describe(const struct vm *vm, json_t *description);

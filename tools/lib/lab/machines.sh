# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # These share variables with tools/lab.
# The emulated hosts. Each function sets `launch` to the command that runs one.

# Debian 12 has neither QEMU 10 nor Bochs 3, so Debian 13's are unpacked in the cache.
unpack_emulators() {
	say "Fetching QEMU 10 and Bochs 3, once"
	unpack_release trixie "$1" qemu-system-x86 bochs bochs-term bochsbios vgabios diod \
		isolinux syslinux-common xorriso
}

unpack_arm_emulator() {
	say "Fetching QEMU 10 for ARM64, once"
	DEBIAN_TARGET=$(dpkg --print-architecture) unpack_release trixie "$1" qemu-system-arm
}

lab_emulators() {
	local recipe=unpack_emulators
	[[ $TARGET == x86_64 ]] || recipe=unpack_arm_emulator
	cached "emulators-$(declare -f $recipe | digest)" $recipe
}

# Sets `emulators` to that directory, and `loader` to the words that run one of its programs.
find_emulators() {
	emulators=$(lab_emulators)
	local libraries=$emulators/usr/lib/$HOSTTYPE-linux-gnu
	loader=("$libraries"/ld-linux-*.so.? --library-path "$libraries")
}

# Without address randomisation, an emulator reuses its translation of a program from one run to the next.
kernel_options() {
	echo loglevel=4 panic=-1 oops=panic mitigations=off init_on_alloc=0 audit=0 nowatchdog \
		cryptomgr.notests lsm=landlock norandmaps "LAB_WORK=$work"
}

# pc_options [TSC-KHZ]. The kernel is told the TSC's rate, because it cannot measure that while the
# emulator waits for a CPU. QEMU's TSC is this machine's, which ticks at half the BogoMIPS.
pc_options() {
	echo console=ttyS0,115200 tsc=reliable no_timer_check \
		"tsc_early_khz=${1:-$(awk '/^bogomips/ { printf "%d", $3 * 500; exit }' /proc/cpuinfo)}"
}

# qemu_machine KERNEL-OPTIONS PROGRAM...
qemu_machine() {
	local index share
	# shellcheck disable=SC2054 # The commas are QEMU's.
	launch=(
		/usr/bin/python3 -I "$ROOT/tools/lib/lab/emulate.py" "$work" "$terminal" '' "${@:2}"
		-nodefaults -no-user-config -display none -no-reboot -accel tcg -m "$memory"
		-kernel "$kernel/vmlinux" -initrd "$kernel/initrd-qemu" -append "$(kernel_options) $1"
		-drive "file=$work/disk,format=raw,if=virtio,cache=unsafe,discard=unmap"
		-virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap
	)
	for index in "${!shares[@]}"; do
		share="path=${shares[index]//,/,,},mount_tag=share$index"
		launch+=(-virtfs "local,$share,security_model=none,multidevs=remap")
	done
}

# Without ERMS the kernel copies by words, where QEMU would step through `rep movsb` byte by byte.
# FSRM must go with it, or the memmove() of Linux 6.1 runs past its end.
QEMU_CPU=max,la57=off,erms=off,fsrm=off

# One CPU, because nested guests crash or hang QEMU 7.2's emulation of two. Without CX16, because it
# can leave garbage in RFLAGS after CMPXCHG16B, and then an interrupt is fatal.
amd_machine() { qemu_machine "$(pc_options)" qemu-system-x86_64 -cpu $QEMU_CPU,cx16=off -smp 1; }

# Two CPUs run programs, and CPU 0 none. Whenever any CPU loads its FPU state, QEMU rewrites a word of
# CPU 0's flags without a lock (cpu_clear_ignne), which can undo that CPU's entry to or exit from a guest.
# CPUs 1 and 2 come online after the boot. If one runs while the kernel probes the PCI bus, QEMU can
# lose its end-of-interrupt, and that CPU never takes a device's interrupt again.
amd_smp_machine() {
	find_emulators
	qemu_machine "$(pc_options) maxcpus=1 LAB_CPUS=1,2" \
		"${loader[@]}" "$emulators/usr/bin/qemu-system-x86_64" \
		-L "$emulators/usr/share/qemu" -L "$emulators/usr/share/seabios" -cpu $QEMU_CPU -smp 3
}

# QEMU's own algorithm for pointer authentication is many times quicker to emulate than ARM's.
arm64_machine() {
	local -A models=([neoverse-n1]=neoverse-n1 [max]='max,pauth-impdef=on,sve256=on,sme=off')
	find_emulators
	qemu_machine "console=ttyAMA0 nokaslr LAB_ROOT=$(target_root)" \
		"${loader[@]}" "$emulators/usr/bin/qemu-system-aarch64" \
		-M virt,virtualization=on,gic-version=3 -cpu "${models[$cpu]}" -smp 2
}

# Bochs's clock follows its instructions, at this many a second, and so does its TSC.
BOCHS_IPS=400000000
BOCHS_SERVER=10.0.2.1

# Bochs boots only through its BIOS. diod does not cross mount points, so each file system that the
# lab needs is mounted by itself.
make_boot_disc() {
	local disc=$work/disc mounts
	mounts=$(stat -Lc %m / /usr /etc /tmp "$ROOT" "$CACHE" "$PWD" "$work" | sort -u | paste -sd:)
	mkdir "$disc"
	cp "$emulators"/usr/lib/{ISOLINUX/isolinux.bin,syslinux/modules/bios/ldlinux.c32} "$disc"
	echo "default /linux initrd=/initrd $(kernel_options) $(pc_options $((BOCHS_IPS / 1000))) nokaslr" \
		"LAB_SERVER=$BOCHS_SERVER LAB_MOUNTS=$mounts" >"$disc/isolinux.cfg"
	quietly "${loader[@]}" "$emulators/usr/bin/xorriso" -as mkisofs -o "$work/boot.iso" \
		-b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table -graft-points \
		"$disc" "linux=$kernel/vmlinuz" "initrd=$kernel/initrd-bochs"
}

intel_machine() {
	local -A models=([skylake]=corei7_skylake_x [haswell]=corei7_haswell_4770)
	local mib=$(($(numfmt --from=iec "$memory") >> 20))
	((mib <= 2048)) || die "--memory $memory: the Intel host has at most 2G"
	find_emulators
	make_boot_disc
	cat >"$work/bochsrc" <<-END
		config_interface: textconfig
		display_library: rfb, options="timeout=0"
		plugin_ctrl: speaker=0, parallel=0, gameport=0
		romimage: file=$emulators/usr/share/bochs/BIOS-bochs-latest, options=fastboot
		vgaromimage: file=$emulators/usr/share/vgabios/vgabios.bin
		cpu: model=${models[$cpu]}, ips=$BOCHS_IPS, ignore_bad_msrs=1, reset_on_triple_fault=0
		clock: sync=none, time0=utc
		memory: guest=$mib, host=$mib
		pci: enabled=1, chipset=i440fx
		ata0-master: type=disk, mode=flat, path=$work/disk
		ata1-master: type=cdrom, status=inserted, path=$work/boot.iso
		boot: cdrom
		e1000: enabled=1, mac=52:54:00:12:34:56, ethmod=tuntap, ethdev=/dev/net/tun:lab0
		com1: enabled=1, mode=file, dev=$work/console
		sound: driver=dummy
		log: -
		info: action=ignore
		error: action=ignore
		panic: action=fatal
	END
	declare -p emulators loader >>"$work/settings"
	launch=(unshare --net --pid --kill-child bash "$ROOT/tools/lib/lab/bochs" "$work" "$BOCHS_SERVER")
}

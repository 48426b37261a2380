# shellcheck shell=bash
# The emulated host's kernel, modules and initramfs. Needs common.sh and packages.sh.

LAB_BOOT_MODULES=(9pnet_virtio 9p virtio_blk overlay kvm_amd)
LAB_COMMON_MODULES=(
	xfs btrfs ext4 crc32c_generic loop tun veth nf_tables nft_chain_nat nft_nat nft_masq nft_ct
	nft_fib_ipv4 nft_reject_ipv4 nf_conntrack_netlink
)

# module_files DIR VERSION NAME...: prints the modules' files and those they need, in load order.
module_files() {
	modprobe -C /dev/null -d "$1" -S "$2" --show-depends -a "${@:3}" |
		sed -n 's/^insmod \(.*\.ko[.a-z]*\) *$/\1/p' | awk '!seen[$0]++'
}

# Decompression, signature checks and BTF parsing each take seconds under emulation, so the kernel
# and the modules in common use are stored bare. QEMU boots the ELF kernel by its PVH entry point.
build_lab_kernel() {
	local version module setup offset length
	say "Fetching the emulated host's kernel, once"
	version=$(unpack_kernel linux-image-6.12-amd64 "$1")

	# The payload's place is in the x86 boot header. It ends with four bytes of size.
	local image=$1/boot/vmlinuz-$version
	setup=$(od -An -tu1 -j $((0x1f1)) -N1 "$image")
	read -r offset length < <(od -An -tu4 -j $((0x248)) -N8 "$image")
	dd if="$image" bs=1M iflag=skip_bytes,count_bytes status=none \
		skip=$(((setup + 1) * 512 + offset)) count=$((length - 4)) | zstd -dq >"$1/vmlinux"
	rm -r "${1:?}/boot"

	depmod -b "$1" "$version"
	module_files "$1" "$version" "${LAB_BOOT_MODULES[@]}" "${LAB_COMMON_MODULES[@]}" |
		while read -r module; do
			unxz "$module"
			objcopy --remove-section=.BTF "${module%.xz}"
		done
	depmod -b "$1" "$version"

	local tree=$1/initramfs count=10
	mkdir -p "$tree"/{bin,modules,host}
	cp /bin/busybox "$tree/bin"
	install -m755 "$ROOT/tools/lib/lab/initramfs-init" "$tree/init"
	module_files "$1" "$version" "${LAB_BOOT_MODULES[@]}" | while read -r module; do
		cp "$module" "$tree/modules/$((count++))-${module##*/}"
	done
	(cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0) >"$1/initrd"
	rm -r "$tree"
}

# Prints the directory that holds vmlinux, initrd and lib/modules.
lab_kernel() {
	cached "lab-$(cat "$ROOT"/tools/lib/lab/{kernel.sh,initramfs-init} | digest)" build_lab_kernel
}

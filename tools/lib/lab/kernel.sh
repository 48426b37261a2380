# shellcheck shell=bash
# The emulated host's kernel, modules and initramfs. Needs common.sh and packages.sh.
# shellcheck source=tools/lib/cross.sh
. "$ROOT/tools/lib/cross.sh"

LAB_QEMU_MODULES=(9pnet_virtio 9p virtio_pci virtio_blk overlay)
LAB_BOCHS_MODULES=(e1000 9pnet_fd 9p ata_piix sd_mod overlay kvm_intel)
LAB_COMMON_MODULES=(
	xfs btrfs ext4 crc32c_generic loop tun veth nf_tables nft_chain_nat nft_nat nft_masq nft_ct
	nft_fib_ipv4 nft_reject_ipv4 nf_conntrack_netlink
)

# module_files DIR VERSION NAME...: prints the modules' files and those they need, in load order.
module_files() {
	modprobe -C /dev/null -d "$1" -S "$2" --show-depends -a "${@:3}" |
		sed -n 's/^insmod \(.*\.ko[.a-z]*\) *$/\1/p' | awk '!seen[$0]++'
}

# bzimage_payload FILE: its place is in the x86 boot header. It ends with four bytes of size.
bzimage_payload() {
	local setup offset length
	setup=$(od -An -tu1 -j $((0x1f1)) -N1 "$1")
	read -r offset length < <(od -An -tu4 -j $((0x248)) -N8 "$1")
	dd if="$1" bs=1M iflag=skip_bytes,count_bytes status=none \
		skip=$(((setup + 1) * 512 + offset)) count=$((length - 4))
}

# Decompression, signature checks and BTF parsing each take seconds under emulation, so the kernel
# and the modules in common use are stored bare. QEMU boots the ELF kernel by its PVH entry point.
build_lab_kernel() {
	local version module package=linux-image-6.12-$DEBIAN_TARGET unpack=zstd
	local qemu=("${LAB_QEMU_MODULES[@]}") bochs=()
	[[ $series != 6.1 ]] || package=linux-image-$DEBIAN_TARGET unpack=xz
	say "Fetching the emulated host's Linux $series, once"
	version=$(unpack_kernel "$package" "$1")

	if [[ $TARGET == x86_64 ]]; then
		qemu+=(kvm_amd) bochs=("${LAB_BOCHS_MODULES[@]}")
		mv "$1/boot/vmlinuz-$version" "$1/vmlinuz"
		bzimage_payload "$1/vmlinuz" | $unpack -dq >"$1/vmlinux"
	else
		mv "$1/boot/vmlinuz-$version" "$1/vmlinux"
	fi
	rm -r "${1:?}/boot"

	# Only these kinds can be of use, and indexing the rest would take most of the time.
	find "$1/lib/modules/$version/kernel/drivers" -mindepth 1 -maxdepth 1 \
		-regextype egrep ! -regex '.*/(ata|block|char|crypto|md|net|scsi|vhost|virtio)' -exec rm -r {} +
	rm -r "$1/lib/modules/$version/kernel"/{sound,drivers/net/wireless}
	depmod -b "$1" "$version"
	module_files "$1" "$version" "${qemu[@]}" "${bochs[@]}" "${LAB_COMMON_MODULES[@]}" | while read -r module; do
		[[ $module != *.xz ]] || unxz "$module"
		"${CROSS}objcopy" --remove-section=.BTF "${module%.xz}"
	done
	depmod -b "$1" "$version"

	make_initrd "$1" "$version" qemu "${qemu[@]}"
	((${#bochs[@]} == 0)) || make_initrd "$1" "$version" bochs "${bochs[@]}"
}

# make_initrd DIR VERSION EMULATOR MODULE...
make_initrd() {
	local tree=$1/initramfs count=10 module
	mkdir -p "$tree"/{bin,modules,host}
	cp "$(target_root)/bin/busybox" "$tree/bin"
	install -m755 "$ROOT/tools/lib/lab/initramfs-init" "$tree/init"
	module_files "$1" "$2" "${@:4}" | while read -r module; do
		cp "$module" "$tree/modules/$((count++))-${module##*/}"
	done
	(cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0) >"$1/initrd-$3"
	rm -r "$tree"
}

# lab_kernel SERIES: prints the directory that holds vmlinux, vmlinuz, initrd-* and lib/modules.
lab_kernel() {
	local series=$1
	cached "lab-$TARGET-$1-$(cat "$ROOT"/tools/lib/lab/{kernel.sh,initramfs-init} | digest)" build_lab_kernel
}

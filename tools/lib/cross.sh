# shellcheck shell=bash
# Building for another architecture than this machine's, and the programs of an emulated host that has
# it. Needs common.sh and packages.sh.

FOREIGN_PROGRAMS=(
	bash dash coreutils diffutils findutils grep gzip hostname sed tar mawk util-linux bsdutils libc-bin
	kmod iproute2 nftables conntrack curl socat zstd xxhash skopeo docker-registry passt btrfs-progs qemu-system-arm
	python3-pytest python3-pytest-timeout python3-jsonschema python3-prometheus-client python3-yaml
	libasan8 libubsan1
)

unpack_foreign_root() {
	local name
	say "Fetching Debian for $DEBIAN_TARGET, once"
	for name in bin sbin lib; do
		mkdir -p "$1/usr/$name"
		ln -s "usr/$name" "$1/$name"
	done
	unpack_release "$RELEASE" "$1" "${foreign_packages[@]}"
	ln -s mawk "$1/usr/bin/awk"
	# A link to a library must not lead out of the tree.
	find "$1/usr/lib" -lname '/*' -name '*.so' | while read -r name; do
		ln -sfr "$1$(readlink "$name")" "$name"
	done
	/usr/bin/python3 -m compileall -q "$1"/usr/lib/python3*
	rm -r "$1"/usr/share/{doc,locale,man}
}

# Prints a directory with this release of Debian for the target: what the build links with, and what
# the lab runs. For this machine's own architecture it prints nothing.
target_root() {
	[[ -n $CROSS ]] || return 0
	local foreign_packages=("${CORE_LIBRARIES[@]}" "${MORE_LIBRARIES[@]}" "${LAB_PACKAGES[@]}" "${FOREIGN_PROGRAMS[@]}")
	cached "$TARGET-$({
		declare -f unpack_foreign_root
		echo "$RELEASE" "${foreign_packages[@]}"
	} | digest)" unpack_foreign_root
}

# Prints meson's cross file. It puts the tree's libc ahead of the compiler's, which may be older.
cross_file() {
	local tree libraries
	tree=$(target_root)
	libraries=$tree/usr/lib/$TARGET-linux-gnu
	cat <<-END
		[binaries]
		c = ['ccache', '${CROSS}gcc']
		ar = '${CROSS}ar'
		objcopy = '${CROSS}objcopy'
		strip = '${CROSS}strip'
		pkgconfig = 'pkg-config'
		exe_wrapper = ['qemu-$TARGET-static', '-L', '$tree']
		[built-in options]
		c_args = ['--sysroot=$tree', '-isystem$tree/usr/include/$TARGET-linux-gnu', '-isystem$tree/usr/include']
		c_link_args = ['--sysroot=$tree', '-B$libraries', '-L$libraries']
		[properties]
		sys_root = '$tree'
		pkg_config_libdir = '$libraries/pkgconfig:$tree/usr/share/pkgconfig'
		[host_machine]
		system = 'linux'
		cpu_family = '$TARGET'
		cpu = '$TARGET'
		endian = 'little'
	END
}

# shellcheck shell=bash
# shellcheck disable=SC2034 # The lists are for the scripts that source this file.
# What the project needs from Debian, and how to get it. Needs common.sh.

BUILD_PACKAGES=(
	gcc ccache libc6-dev make meson ninja-build pkg-config python3-yaml
	liburing-dev libcap-dev libjansson-dev libxxhash-dev libzstd-dev libcmocka-dev
	libnl-route-3-dev libnl-nf-3-dev libnftables-dev
	libarchive-dev libext2fs-dev comerr-dev libseccomp-dev libyaml-dev nettle-dev
	libmicrohttpd-dev libhttp-parser-dev
	linux-source-6.12 flex bison bc libelf-dev xz-utils lz4
)
RUN_PACKAGES=(
	e2fsprogs xfsprogs btrfs-progs iproute2 procps skopeo buildah ca-certificates
	qemu-system-x86 busybox-static binutils cpio kmod python3 xz-utils zstd
)
LINT_PACKAGES=(clang clang-format clang-tidy shellcheck git python3-venv)
FUZZ_PACKAGES=(clang libclang-rt-dev llvm)
PACKAGING_PACKAGES=(build-essential debhelper git)
TEST_PACKAGES=(
	mmdebstrap conntrack curl docker-registry nftables openssh-client socat xxhash
	abigail-tools g++ man-db systemd zsh
	python3-pytest python3-pytest-timeout python3-jsonschema python3-prometheus-client python3-pip flit
)

# mkfs, depmod and losetup are not on an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin

as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		sudo "$@"
	fi
}

# One unreachable source makes this fail. Whether that matters shows in the step that follows.
update_package_lists() {
	as_root apt-get -qq update >&2 </dev/null || true
}

# install_packages NAME...: installs those that are missing.
install_packages() {
	local installed name missing=()
	command -v dpkg-query >/dev/null ||
		die "this script needs Debian 12; elsewhere, see docs/development.md"
	installed=$(dpkg-query -Wf '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null) || true
	for name; do
		[[ $installed$'\n' == *"installed $name"$'\n'* &&
			$installed$'\n' != *"-installed $name"$'\n'* ]] || missing+=("$name")
	done
	((${#missing[@]})) || return 0

	say "Installing ${missing[*]}"
	update_package_lists
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
		install --no-install-recommends "${missing[@]}" >&2 </dev/null ||
		die "apt-get could not install ${missing[*]}: it needs Debian 12's main and security sources"
}

# unpack_kernel META-PACKAGE DIR: unpacks, without installing it, the kernel that the meta-package
# stands for, as DIR/boot/vmlinuz-VERSION and DIR/lib/modules/VERSION. Prints VERSION.
unpack_kernel() {
	local package
	update_package_lists
	package=$(LC_ALL=C apt-cache depends "$1" | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
	[[ -n $package ]] || die "apt does not know $1: it needs Debian 12's security source"
	(cd "$2" && apt-get -qq -o APT::Sandbox::User=root download "$package" >&2)
	dpkg-deb -x "$2"/linux-image-*.deb "$2"
	rm -r "$2"/linux-image-*.deb "${2:?}/usr"
	ls "$2/lib/modules"
}

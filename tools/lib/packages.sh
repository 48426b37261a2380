# shellcheck shell=bash
# shellcheck disable=SC2034 # The lists are for the scripts that source this file.
# What the project needs from Debian, and how to get it. Needs common.sh.

RELEASE=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)

# The first two are for a build with -Dimages=false -Dsandbox=false -Dshim=false.
CORE_LIBRARIES=(
	libc6-dev libcap-dev libjansson-dev libxxhash-dev libzstd-dev libnl-route-3-dev libnl-nf-3-dev
	libnftables-dev libseccomp-dev nettle-dev libfdt-dev
)
CORE_PACKAGES=(gcc meson ninja-build pkg-config python3-yaml "${CORE_LIBRARIES[@]}")
MORE_LIBRARIES=(libcmocka-dev libarchive-dev libext2fs-dev comerr-dev libyaml-dev libmicrohttpd-dev zlib1g-dev)
[[ $RELEASE == bookworm ]] || MORE_LIBRARIES+=(libllhttp-dev)
BUILD_PACKAGES=(
	"${CORE_PACKAGES[@]}" "${MORE_LIBRARIES[@]}" ccache make golang-go ca-certificates
	linux-source-6.12 flex bison bc libelf-dev xz-utils lz4
)
[[ $RELEASE != bookworm ]] || BUILD_PACKAGES+=(node-llhttp)
CROSS_PACKAGES=("gcc-${TARGET/_/-}-linux-gnu" "libc6-dev-$DEBIAN_TARGET-cross" qemu-user-static)
[[ -z $CROSS ]] || BUILD_PACKAGES+=("${CROSS_PACKAGES[@]}")
LAB_PACKAGES=(e2fsprogs xfsprogs procps busybox-static mount)
KERNEL_PACKAGES=(cpio kmod xz-utils)
EMULATOR_PACKAGES=("${KERNEL_PACKAGES[@]}" qemu-system-x86 binutils python3 zstd)
RUN_PACKAGES=(btrfs-progs iproute2 passt skopeo buildah netavark ca-certificates)
# Both Debian 12 and 13 have this version.
LINT_PACKAGES=(clang-19 clang-format-19 clang-tidy-19 libclang-rt-19-dev shellcheck git python3-venv)
FUZZ_PACKAGES=(clang libclang-rt-dev llvm)
PACKAGING_PACKAGES=(build-essential debhelper git)
# Release 0.3.0, which the tests build, needs http-parser and liburing.
TEST_PACKAGES=(
	mmdebstrap conntrack containerd curl docker-registry nftables openssh-client socat xxhash
	abigail-tools g++ libhttp-parser-dev liburing-dev man-db systemd util-linux-extra zsh
	python3-pytest python3-pytest-timeout python3-jsonschema python3-prometheus-client python3-pip flit
)
CLUSTER_PACKAGES=(containernetworking-plugins etcd-server iptables openssl)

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
		die "this script needs Debian; elsewhere, see docs/development.md"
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
		die "apt-get could not install ${missing[*]}: it needs Debian's main and security sources"
}

# Whether this machine's own KVM can run Linux. Only x86 has a software KVM.
has_hardware_kvm() { [[ -c /dev/kvm ]] && { [[ $HOSTTYPE != x86_64 ]] || grep -qwE 'vmx|svm' /proc/cpuinfo; }; }

# debian_sources RELEASE: prints apt's sources for any release, at the mirrors that this machine uses.
debian_sources() {
	local label suite mirror
	for label in Debian Debian-Security; do
		for _ in first again; do
			# shellcheck disable=SC2016 # apt expands it.
			mirror=$(apt-get indextargets --format '$(REPO_URI)' "Label: $label" | sed -n 1p)
			[[ -n $mirror ]] || update_package_lists
		done
		[[ -n $mirror ]] || die "apt has no source with the label $label"
		suite=$1${label#Debian}
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror ${suite,,} main"
	done
}

# use_release RELEASE DIR: has this shell's apt see that release of $DEBIAN_TARGET with nothing
# installed, and keep its state in DIR. Call it in a subshell.
use_release() {
	mkdir -p "$2"/{lists,archives}/partial
	debian_sources "$1" >"$2/sources.list"
	printf '%s "%s";\n' Dir::State "$2" Dir::State::status /dev/null Dir::Cache "$2" \
		Dir::Etc::SourceList "$2/sources.list" Dir::Etc::SourceParts /dev/null \
		APT::Architecture "$DEBIAN_TARGET" APT::Architectures "$DEBIAN_TARGET" \
		APT::Sandbox::User root Debug::NoLocking true Acquire::Languages none >"$2/apt.conf"
	export APT_CONFIG=$2/apt.conf
	apt-get -qq update >&2 </dev/null
}

# unpack_release RELEASE DIR PACKAGE...: unpacks packages and all that they need, without installing.
unpack_release() (
	local package
	use_release "$1" "$2/apt"
	apt-get -qq --download-only --no-install-recommends install "${@:3}" >&2 </dev/null
	for package in "$2"/apt/archives/*.deb; do
		dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$2"
	done
	rm -r "${2:?}/apt"
)

# unpack_kernel META-PACKAGE DIR: unpacks, without installing it, the kernel that the meta-package
# stands for in Debian 12, as DIR/boot/vmlinuz-VERSION and DIR/lib/modules/VERSION. Prints VERSION.
unpack_kernel() (
	local package
	use_release bookworm "$2/apt"
	package=$(LC_ALL=C apt-cache depends "$1" | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
	[[ -n $package ]] || die "Debian 12 has no $1"
	(cd "$2/apt" && apt-get -qq download "$package" >&2)
	dpkg-deb -x "$2"/apt/linux-image-*.deb "$2"
	rm -r "${2:?}"/{apt,usr}
	ls "$2/lib/modules"
)

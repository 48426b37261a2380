# shellcheck shell=bash
# shellcheck disable=SC2034 # The variables are for the scripts that source this file.
# Shared by the project's scripts: where things are, progress lines, and the cache.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${VMFORK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vmfork}
export ROOT CACHE
# meson compiles through ccache where it finds it.
export CCACHE_DIR=$CACHE/ccache
export GOCACHE=$CACHE/go GOMODCACHE=$CACHE/go-modules CGO_ENABLED=0 GOFLAGS='-buildvcs=false -trimpath -modcacherw'

# What to build for, as the kernel and Debian name it, and the prefix of a cross-compiler's tools.
TARGET=${VMFORK_TARGET:-$HOSTTYPE}
DEBIAN_TARGET=$([[ $TARGET == aarch64 ]] && echo arm64 || echo amd64)
CROSS=$([[ $TARGET == "$HOSTTYPE" ]] || echo "$TARGET-linux-gnu-")
BUILD=${VMFORK_BUILD:-$ROOT/build}${CROSS:+/$TARGET}

say() { printf '==> %s\n' "$*" >&2; }

die() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit 1
}

# Shows a command's output only if it fails.
quietly() {
	local output
	output=$("$@" 2>&1) || {
		printf '%s\n' "$output" >&2
		die "$1 failed"
	}
}

# Prints a short hash of standard input.
digest() { sha256sum | cut -c1-16; }

# cached NAME FUNCTION: prints the cache directory NAME, first having FUNCTION fill it if it is
# absent. FUNCTION gets an empty directory, which takes its final name only when complete.
cached() {
	local dir=$CACHE/$1
	if [[ ! -d $dir ]]; then
		mkdir -p "$CACHE"
		(
			flock 9
			[[ -d $dir ]] && exit
			trap 'rm -rf --one-file-system "$dir.part"' EXIT
			rm -rf --one-file-system "$dir.part"
			mkdir "$dir.part"
			"$2" "$dir.part" >&2 9>&-
			mv "$dir.part" "$dir"
		) 9>"$dir.lock"
	fi
	printf '%s\n' "$dir"
}

# shellcheck shell=bash
_vmctl() {
	mapfile -t COMPREPLY < <("$1" complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
	# Readline inserts these as they are, and an image's name may be any path.
	((${#COMPREPLY[@]} == 0)) || mapfile -t COMPREPLY < <(printf '%q\n' "${COMPREPLY[@]}")
}
complete -o default -F _vmctl vmctl

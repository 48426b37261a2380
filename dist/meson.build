# What an installation has besides the programs and the library.
paths = {'bindir': bindir, 'version': meson.project_version()}
datadir = get_option('datadir')

meson.add_install_script('install-kernel', libexecdir)
install_symlink('vmforkd', pointing_to: libexecdir / 'vmforkd', install_dir: bindir)

units = ['vmforkd.socket', 'vmforkd.service', 'vmfork-hibernate.service']
if get_option('sandbox')
  units += ['vmfork-sandboxd.socket', 'vmfork-sandboxd.service']
  install_man('vmfork-sandboxd.8')
endif
foreach unit : units
  configure_file(input: unit + '.in', output: unit, configuration: paths,
    install_dir: get_option('systemd_units'))
endforeach
install_data('vmfork.sysusers', rename: 'vmfork.conf', install_dir: 'lib/sysusers.d')

if get_option('shim')
  install_data('runtime-class.yaml', install_dir: datadir / 'vmfork')
endif

install_data('completion.bash', rename: 'vmctl', install_dir: datadir / 'bash-completion/completions')
install_data('completion.zsh', rename: '_vmctl', install_dir: get_option('zsh_completions'))

install_man('vmforkd.8', 'libvmfork.3')
vmctl_help = custom_target(output: 'vmctl.json', command: [vmctl, 'help', '--json'], capture: true)
custom_target(input: ['vmctl_manual.py', vmctl_help], output: 'vmctl.1', command: [python, '@INPUT@'],
  capture: true, install: true, install_dir: get_option('mandir') / 'man1')

install_subdir('../docs', strip_directory: true, install_dir: datadir / 'doc/vmfork')
install_data('../examples/fork.c', '../examples/fork-server.c', '../examples/tree_search.py',
  install_dir: datadir / 'doc/vmfork/examples')

import('pkgconfig').generate(
  name: 'vmfork',
  description: 'Run, fork and snapshot VMs',
  libraries: ['-L${libdir}', '-lvmfork'] + (rpath == '' ? [] : ['-Wl,-rpath,${libdir}']),
  libraries_private: '-ljansson',
)

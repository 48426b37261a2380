probe_sources += files('entry.S', 'board.c', 'cpu.c', 'ram.c')
probe_c_args = ['-mstrict-align']
probe_link_args = ['-Wl,-T,' + meson.current_source_dir() / 'image.ld', '-Wl,--no-warn-rwx-segments']
probe_format = '--output-target=binary'

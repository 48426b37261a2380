probe_sources += files('entry.S', 'cpu.c', 'ram.c')
probe_c_args = ['-fcf-protection=none']
probe_link_args = ['-Wl,-Ttext-segment=0x100000']
probe_format = '--output-target=elf64-x86-64'

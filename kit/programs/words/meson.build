project('words', 'c')
meson.get_compiler('c').has_function('printf')
executable('words', 'main.c', link_with: shared_library('scan', 'scan.c'))

net_sources = files(
  'conntrack.c',
  'diagnose.c',
  'dns.c',
  'firewall.c',
  'link.c',
  'netlink.c',
  'nft.c',
  'pool.c',
  'port.c',
  'private.c',
)

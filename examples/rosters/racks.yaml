# The same machines as racks.csv.
nodes:
  - &compute
    name: r1-n01
    bmc_address: 192.0.2.11
    username: root
    password: change-me
    mac: [52:54:00:01:00:01, 52:54:00:01:00:02]
    rack: r1
    resource_class: compute
    traits: [CUSTOM_SSD]
    memory_mb: 262144
  - <<: *compute
    name: r1-n02
    bmc_address: 192.0.2.12
    mac: 52:54:00:01:00:03
    traits: []
  - name: r2-n01
    bmc_address: 192.0.2.21
    username: root
    password: 0123
    mac: 52:54:00:02:00:01
    rack: r2
    resource_class: gpu
    traits: [CUSTOM_GPU, CUSTOM_SSD]
    memory_mb: 524288

# Takes one Redfish machine through its life with every baremetal module of openstack.cloud, a stage to a tag.
# Variables: endpoint, driver_info, boot_iso.
- hosts: localhost
  gather_facts: false
  module_defaults:
    group/openstack.cloud.openstack:
      auth_type: none
      auth:
        endpoint: "{{ endpoint }}"
      timeout: 80
  tasks:
    - tags: enrol
      block:
        - openstack.cloud.baremetal_node:
            name: machine
            driver: redfish
            driver_info: "{{ driver_info }}"
            nics:
              - mac: "52:54:00:aa:00:01"
        - openstack.cloud.baremetal_port:
            node: machine
            address: "52:54:00:aa:00:02"
            is_pxe_enabled: false
        - openstack.cloud.baremetal_deploy_template:
            name: CUSTOM_FRESH
            steps:
              - { interface: bios, step: factory_reset, args: {}, priority: 10 }
        - openstack.cloud.baremetal_node_info:
            mac: "52:54:00:aa:00:02"
          register: found
        - openstack.cloud.baremetal_port_info:
            node: machine
          register: listed
        - ansible.builtin.assert:
            that:
              - found.nodes[0].name == 'machine'
              - found.nodes[0].provision_state == 'available'
              - listed.ports | length == 2

    - tags: deploy
      block:
        - openstack.cloud.baremetal_inspect:
            name: machine
        - openstack.cloud.baremetal_node_action:
            name: machine
            instance_info:
              boot_iso: "{{ boot_iso }}"

    - tags: remove
      block:
        - openstack.cloud.baremetal_node_action:
            name: machine
            state: absent
        - openstack.cloud.baremetal_deploy_template:
            name: CUSTOM_FRESH
            state: absent
        - openstack.cloud.baremetal_port:
            address: "52:54:00:aa:00:02"
            state: absent
        - openstack.cloud.baremetal_node:
            name: machine
            state: absent
            driver_info: {}
            nics:
              - mac: "52:54:00:aa:00:01"

heat_template_version: wallaby
description: two-servers.yaml without server_2 and its port.

parameters:
  image: {type: string, default: debian}
  flavor: {type: string, default: sim, description: A resource class.}
  network: {type: string, default: private}

resources:
  port_1:
    type: OS::Neutron::Port
    properties:
      network: {get_param: network}
  server_1:
    type: OS::Nova::Server
    properties:
      image: {get_param: image}
      flavor: {get_param: flavor}
      networks:
        - port: {get_resource: port_1}

outputs:
  address_1:
    value: {get_attr: [server_1, first_address]}

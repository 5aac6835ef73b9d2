heat_template_version: wallaby
description: Two servers, each on a port of its own.

parameters:
  image: {type: string, default: debian}
  flavor: {type: string, default: sim, description: A resource class.}
  network: {type: string, default: private}
  greeting: {type: string, default: hello, description: A new one replaces server_2.}

resources:
  port_1:
    type: OS::Neutron::Port
    properties:
      network: {get_param: network}
  port_2:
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
  server_2:
    type: OS::Nova::Server
    properties:
      image: {get_param: image}
      flavor: {get_param: flavor}
      networks:
        - port: {get_resource: port_2}
      user_data:
        str_replace:
          template: |
            #!/bin/sh
            echo GREETING > /etc/motd
          params:
            GREETING: {get_param: greeting}

outputs:
  address_1:
    value: {get_attr: [server_1, first_address]}
  address_2:
    value: {get_attr: [server_2, first_address]}

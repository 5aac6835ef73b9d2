heat_template_version: wallaby
description: One server with a token in a file. cluster.yaml nests it.

parameters:
  name: {type: string, default: worker}
  image: {type: string, default: debian}
  flavor: {type: string, default: sim, description: A resource class.}
  network: {type: string, default: private}
  token: {type: string, hidden: true}

resources:
  config:
    type: OS::Heat::CloudConfig
    properties:
      cloud_config:
        write_files:
          - path: /etc/cluster-token
            permissions: "0600"
            content: {get_param: token}
  server:
    type: OS::Nova::Server
    properties:
      name: {get_param: name}
      image: {get_param: image}
      flavor: {get_param: flavor}
      networks:
        - network: {get_param: network}
      user_data_format: RAW
      user_data: {get_resource: config}

outputs:
  address:
    value: {get_attr: [server, first_address]}

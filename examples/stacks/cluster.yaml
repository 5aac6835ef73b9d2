heat_template_version: wallaby
description: A group of workers that share a token, on a network of their own.

parameters:
  size:
    type: number
    default: 2
    constraints:
      - range: {min: 1, max: 200}
  image: {type: string, default: debian}
  flavor: {type: string, default: sim, description: A resource class.}

resources:
  net:
    type: OS::Neutron::Net
  subnet:
    type: OS::Neutron::Subnet
    properties:
      network: {get_resource: net}
      cidr: 10.20.0.0/24
  token:
    type: OS::Heat::RandomString
    properties:
      length: 24
  workers:
    type: OS::Heat::ResourceGroup
    depends_on: subnet
    properties:
      count: {get_param: size}
      resource_def:
        type: worker.yaml
        properties:
          name: worker-%index%
          image: {get_param: image}
          flavor: {get_param: flavor}
          network: {get_resource: net}
          token: {get_attr: [token, value]}

outputs:
  addresses:
    value: {get_attr: [workers, address]}

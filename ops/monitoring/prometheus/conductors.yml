# Every conductor, and not a load balancer: each reports only its own share.
- targets: ["127.0.0.1:6385", "127.0.0.1:6386", "127.0.0.1:6387"]

version: 1
state_file: weir.state
http:
  upstream_timeout: 90s
  trust_priority_from: [10.0.4.0/24]
  routes:
    - {name: export, match: ["POST /export"], upstream_timeout: 10m}
    - {name: apart, match: [/open], inherit: false}
grpc:
  routes:
    - {name: apart, match: [/shop.Open/Ask], inherit: false}
    - {preset: authentication, match: [/shop.Accounts/]}

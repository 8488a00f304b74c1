version: 1
http:
  trusted_proxies: [127.0.0.1]
  routes:
    - name: login
      match: ["POST /login"]
      limits:
        - {name: guesses, by: address, window: 2/h, charge: failure}

# Prometheus alert rules for weir. The thresholds are starting points.
groups:
  - name: weir
    rules:
      - alert: WeirRefusingMuch
        expr: |
          sum by (job, gate) (rate(weir_requests_total{outcome!~"ok|client_error|server_error|cached|braked|would_.*"}[5m]))
            / sum by (job, gate) (rate(weir_requests_total[5m])) > 0.25
          and sum by (job, gate) (rate(weir_requests_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gate }} refuses {{ $value | humanizePercentage }} of its traffic"
          description: Either a flood is being held off, or a limit is too low. The noisiest networks on the admin page tell which.

      - alert: WeirShedding
        expr: sum by (job, gate) (rate(weir_requests_total{outcome=~"group_concurrency|unavailable|table_full"}[5m])) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.gate }} is refusing clients that are within their own limits"
          description: The server is out of room. Look for slow handlers, then add capacity or raise the cap.

      - alert: WeirOverloaded
        expr: |
          sum by (job, gate) (rate(weir_requests_total{outcome="overloaded"}[5m]))
            / sum by (job, gate) (rate(weir_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.gate }} is overloaded, and refuses {{ $value | humanizePercentage }} of its traffic"
          description: The admin page names the strained endpoints and who is shed. If their traffic is as usual, look for a slow dependency. If one network stands out, deny it; otherwise add capacity.

      - alert: WeirSheddingImportantWork
        expr: sum by (job, gate, priority) (rate(weir_limit_shed_total{priority=~"critical|high"}[5m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.gate }} sheds {{ $labels.priority }} requests"
          description: Shedding the rest was not enough. Add capacity, or give fewer routes that priority.

      - alert: WeirSlowDespiteShedding
        expr: weir_limit_latency_seconds / (weir_limit_baseline_seconds > 0) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Under limit {{ $labels.limit }} on {{ $labels.instance }}, requests take {{ $value | humanize }} times as long as usual"
          description: The cap does not drain the queue. Look for a shadowed limit, a high min_concurrency, or load that does not pass weir.

      - alert: WeirServerErrors
        expr: |
          sum by (job, gate) (rate(weir_requests_total{outcome="server_error"}[5m]))
            / sum by (job, gate) (rate(weir_requests_total{outcome=~"ok|client_error|server_error"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of what {{ $labels.gate }} admits ends in a server error"
          description: These are the application's errors, or its upstream's, and no refusals.

      - alert: WeirUpstreamFailing
        expr: sum by (job, instance, cause) (rate(weir_upstream_errors_total[5m])) > 0.1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The upstream of {{ $labels.instance }} does not answer ({{ $labels.cause }})"
          description: The admin page and the log have the last error.

      - alert: WeirLineNearlyFull
        expr: weir_limit_waiting / weir_limit_max_waiting > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The line of limit {{ $labels.limit }} of {{ $labels.gate }} on {{ $labels.instance }} is over 80% full"
          description: A full line refuses requests before their wait is up. Shorten the wait, or raise max_waiting.

      # An auto cap is full whenever it binds, so it is measured against the highest that it may go.
      - alert: WeirConcurrencyNearCap
        expr: weir_limit_in_flight / (weir_limit_max_concurrency or weir_limit_max_in_flight) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Limit {{ $labels.limit }} of {{ $labels.gate }} on {{ $labels.instance }} has over 80% of its slots in use"
          description: Ordinary requests wait or are refused once only the reserve is left. For an auto cap, this is 80% of max_concurrency.

      - alert: WeirKeyTableOverflowing
        expr: rate(weir_limit_overflowed_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The key table of limit {{ $labels.limit }} of {{ $labels.gate }} on {{ $labels.instance }} is full"
          description: Newcomers share overflow rows, or are refused. Raise keys.max unless this is a flood.

      - alert: WeirSessionsNearCap
        expr: sum by (job, instance, gate) (weir_sessions) / sum by (job, instance, gate) (weir_max_sessions) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The session table of {{ $labels.gate }} on {{ $labels.instance }} is over 90% full"
          description: At the cap, new peers are dropped. Mostly unverified sessions point to forged sources.

      - alert: WeirUntrustedProxy
        expr: rate(weir_untrusted_headers_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gate }} on {{ $labels.instance }} is ignoring forwarding headers from a private peer"
          description: If that peer is your proxy, all its clients share one budget. Add it to trusted_proxies.

      - alert: WeirIdentityMissing
        expr: sum by (job, gate, route) (rate(weir_unidentified_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} of {{ $labels.gate }} succeeds without its identity"
          description: Its limit by identity is not being enforced. The handler must call Identify.

      - alert: WeirSnifferFailing
        expr: sum by (job, gate) (rate(weir_sniffs_total{result="error"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The sniffer of {{ $labels.gate }} is failing"
          description: The security log has the error, and sniff_errors says what becomes of those peers.

      - alert: WeirStoreDown
        expr: max by (job, instance) (weir_store_down) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store of its shared limits"
          description: Each shared limit follows its outage setting until the store is back.

      - alert: WeirStoreLosingCharges
        expr: max by (job, instance) (rate(weir_store_lost_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has dropped charges that were meant for the shared store"
          description: Shared limits will count less than was used.

      - alert: WeirStateNotSaved
        expr: max by (job, instance) (weir_state_save_failed) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot save its state file"
          description: A restart would go back to the last save. The log and the admin page name the fault.

      - alert: WeirReloadFailed
        expr: max by (job, instance) (weir_reload_failed) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload its policy or a list"
          description: The last good version is in force, but a restart would fail. The log and the admin page name the fault.

      - alert: WeirBrakeEngaged
        expr: max by (job) (weir_brake) > 0
        labels: {severity: critical}
        annotations:
          summary: "The global brake of {{ $labels.job }} is engaged"
          description: New work is refused until somebody resumes. The admin page says who engaged it, and why.

      - alert: WeirLeftInShadow
        expr: max by (job, gate) (weir_shadow) > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.gate }} has been in shadow mode for a day"
          description: Its limits refuse nobody. Turn the kill switch off, or set the policy's mode to enforce.

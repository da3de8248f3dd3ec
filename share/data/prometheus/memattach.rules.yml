# Prometheus alerts for the metrics of `memattach watch --listen`. See memattach-watch(1).
#
# The growth counters rise only when memory passes its earlier high, and they go on through an OOM kill. A full cache
# leaves them flat, and a warm-up stops or fades before the alert is due.
groups:
  - name: memattach
    rules:
      - alert: MemattachSteadyGrowth
        # The site keeps growing. It has not slowed down much, or else it grows about as it did before. The RSS grows
        # too, so the site does not just replace blocks from before the watch. Nor is the service warming up again
        # after each of many restarts.
        expr: |
          increase(memattach_site_growth_bytes_total[1h]) > 1024 * 1024
          and (rate(memattach_site_growth_bytes_total[1h]) > rate(memattach_site_growth_bytes_total[3h]) / 3
               or abs(ln(rate(memattach_site_growth_bytes_total[3h])
                         / rate(memattach_site_growth_bytes_total[3h] offset 3h))) < 1)
          and (rate(memattach_site_growth_bytes_total[3h]) / 4
               < ignoring (site) group_left rate(memattach_resident_growth_bytes_total[3h]))
          unless ignoring (site) sum without (cause) (increase(memattach_restarts_total{cause!="oom_kill"}[3h])) > 2.5
        for: 3h
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.site }} keeps growing on {{ $labels.instance }}'
          description: >-
            The site has lately added {{ $value | humanize1024 }}B. Open the watch's page, or run memreport on its folder.

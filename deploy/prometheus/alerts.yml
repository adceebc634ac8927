groups:
  - name: streamnb
    rules:
      - alert: StreamnbDown
        expr: up{job=~"streamnb.*"} == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: A worker cannot be scraped.
          runbook: docs/runbook.md#streamnbdown

      # A worker that leaves service discovery has no `up` series at all, so StreamnbDown cannot see it.
      # The first half names the job. The second covers workers that were never found, or were lost over a day ago.
      - alert: StreamnbGone
        expr: |
          (
            count by (job) (last_over_time(up{job=~"streamnb.*"}[1d]))
            unless count by (job) (up{job=~"streamnb.*"})
          )
          or on () absent(up{job=~"streamnb.*"})
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: Prometheus finds no worker of a deployment.
          runbook: docs/runbook.md#streamnbgone

      - alert: StreamnbFewerWorkers
        expr: count by (job) (up{job=~"streamnb.*"}) < count by (job) (up{job=~"streamnb.*"} offset 1h)
        for: 10m
        labels: { severity: info }
        annotations:
          summary: A cluster has fewer workers than it had an hour ago.
          runbook: docs/runbook.md#streamnbfewerworkers

      # The metric is a duration already, and its reason may change during a stall, which would restart a `for`.
      - alert: StreamnbNoProgress
        expr: streamnb_stalled_seconds > 120
        labels: { severity: critical }
        annotations:
          summary: A worker has made no progress for two minutes. The label `reason` says what it is waiting for.
          runbook: docs/runbook.md#streamnbnoprogress

      - alert: StreamnbStalled
        expr: |
          max by (job, instance) (streamnb_ready) == 0
          or (
            sum by (job, instance) (streamnb_consumer_lag_records) > 0
            and sum by (job, instance) (rate(streamnb_events_total[5m])) == 0
          )
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A worker is not ready, or has records waiting and processes none.
          runbook: docs/runbook.md#streamnbstalled

      - alert: StreamnbLagging
        expr: |
          sum by (job, instance) (streamnb_consumer_lag_records)
            > 1000 + 60 * sum by (job, instance) (rate(streamnb_events_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A worker is over a minute's work behind its input.
          runbook: docs/runbook.md#streamnblagging

      - alert: StreamnbLessonsLagging
        expr: streamnb_lesson_lag_records > 500
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A worker's model is behind the cluster's lessons.
          runbook: docs/runbook.md#streamnblessonslagging

      - alert: StreamnbRejectsRising
        expr: |
          sum by (job) (rate(streamnb_events_total{outcome="rejected"}[10m]))
            / sum by (job) (rate(streamnb_events_total[10m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of records are going to the dead-letter topic.
          runbook: docs/runbook.md#streamnbrejectsrising

      - alert: StreamnbCheckpointStale
        expr: time() - max by (job) (streamnb_checkpoint_last_success_timestamp_seconds) > 600
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: No checkpoint has been saved for ten minutes.
          runbook: docs/runbook.md#streamnbcheckpointstale

      - alert: StreamnbQualityDropped
        expr: |
          (
            streamnb_log_loss > 0.02 + 1.5 * avg_over_time(streamnb_log_loss[1d] offset 1h)
            or streamnb_log_loss > 0.02 + streamnb_base_rate_log_loss
          )
          and streamnb_warming_up == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The log loss is half as large again as usual, or worse than the base rate's.
          runbook: docs/runbook.md#streamnbqualitydropped

      # `increase` misses what a new worker counted before its first scrape. So here and below, all of a young one's counts.
      - alert: StreamnbDrift
        expr: |
          sum by (job) (
            streamnb_drift_detected_total and on (job, instance) time() - process_start_time_seconds < 900
            or increase(streamnb_drift_detected_total[15m])
          ) > 0
        labels: { severity: info }
        annotations:
          summary: The relation between events and labels has changed.
          runbook: docs/runbook.md#streamnbdrift

      # For a day after the class appears, and for as long as it takes an older class's place.
      - alert: StreamnbNewClass
        expr: |
          max by (job, class) (streamnb_late_class_labels{replaces!=""})
          or (
            max by (job, class) (streamnb_late_class_labels)
            unless max by (job, class) (last_over_time(streamnb_late_class_labels[1d] offset 1d))
          )
        labels: { severity: warning }
        annotations:
          summary: Labels have brought a class that the model had long been without. It may be an old one, renamed.
          runbook: docs/runbook.md#streamnbnewclass

      - alert: StreamnbFeatureMissing
        expr: |
          sum by (job, feature) (rate(streamnb_feature_missing_total[10m]))
            / on (job) group_left sum by (job) (rate(streamnb_events_total{outcome=~"predicted|learned"}[10m])) > 0.95
          unless
          sum by (job, feature) (rate(streamnb_feature_missing_total[1d] offset 1h))
            / on (job) group_left sum by (job) (rate(streamnb_events_total{outcome=~"predicted|learned"}[1d] offset 1h)) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A feature that usually has a value is missing from nearly every event.
          runbook: docs/runbook.md#streamnbfeaturemissing

      - alert: StreamnbLabelsDriedUp
        expr: |
          sum by (job) (increase(streamnb_events_total{outcome=~"learned|joined|corrected"}[6h])) == 0
          and sum by (job) (increase(streamnb_events_total{outcome="predicted"}[6h])) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Events are being predicted, but no label has come for six hours.
          runbook: docs/runbook.md#streamnblabelsdriedup

      - alert: StreamnbInputStopped
        expr: time() - max by (job) (streamnb_last_event_timestamp_seconds) > 3600
        labels: { severity: warning }
        annotations:
          summary: No worker has had a record for an hour.
          runbook: docs/runbook.md#streamnbinputstopped

      - alert: StreamnbAlertFlood
        expr: |
          sum by (job) (rate(streamnb_alerts_total[15m]))
            / sum by (job) (rate(streamnb_events_total{outcome="predicted"}[15m])) > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Nearly every event raises an alert.
          runbook: docs/runbook.md#streamnbalertflood

      - alert: StreamnbStillWarmingUp
        expr: |
          max by (job) (streamnb_warming_up) == 1
          and sum by (job) (rate(streamnb_events_total{outcome="predicted"}[15m])) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Events have been predicted for an hour by a model that has too few labels to alert.
          runbook: docs/runbook.md#streamnbstillwarmingup

      - alert: StreamnbNewRejection
        expr: |
          sum by (job, reason) (
            streamnb_rejected_total and on (job, instance) time() - process_start_time_seconds < 600
            or increase(streamnb_rejected_total[10m])
          ) > 0
          unless sum by (job, reason) (increase(streamnb_rejected_total[1d] offset 10m)) > 0
        labels: { severity: info }
        annotations:
          summary: Records are being rejected for a reason that has not come up for a day.
          runbook: docs/runbook.md#streamnbnewrejection

      # The second half catches an episode that opens and closes between two scrapes.
      - alert: StreamnbEpisode
        expr: |
          count by (job) (
            (streamnb_episodes_open > 0 or increase(streamnb_episodes_total[2m]) > 0)
            unless (streamnb_episodes_open == streamnb_sensor_episodes_open) > 0
          )
        labels: { severity: critical }
        annotations:
          summary: The model has raised a run of alerts, and it has not died down.
          runbook: docs/runbook.md#streamnbepisode

      - alert: StreamnbSensorFailed
        expr: sum by (job) (streamnb_sensor_episodes_open) > 0
        labels: { severity: critical }
        annotations:
          summary: A sensor is stuck or dead, so the model cannot see what it measures.
          runbook: docs/runbook.md#streamnbsensorfailed

      - alert: StreamnbGroupSplit
        expr: max by (job) (streamnb_split_groupings) > 0
        labels: { severity: warning }
        annotations:
          summary: A cluster's input is not keyed by its groups, so their history and counts are incomplete.
          runbook: docs/runbook.md#streamnbgroupsplit

      - alert: StreamnbFeatureStuck
        expr: max by (job, feature) (streamnb_feature_stuck) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A value that used to vary has been the same for many events.
          runbook: docs/runbook.md#streamnbfeaturestuck

      - alert: StreamnbFeatureShifted
        expr: max by (job, feature) (streamnb_feature_shift) > 0.25
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A feature's recent values are unlike its earlier ones.
          runbook: docs/runbook.md#streamnbfeatureshifted

      - alert: StreamnbFeatureMissingMore
        expr: max by (job, feature) (streamnb_feature_missing_more) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A feature is missing more often than before.
          runbook: docs/runbook.md#streamnbfeaturemissingmore

      - alert: StreamnbUnknownValues
        expr: max by (job, feature) (streamnb_feature_unknown_more) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: More words or categories than before are unknown to the model.
          runbook: docs/runbook.md#streamnbunknownvalues

      - alert: StreamnbNovelReadings
        expr: |
          sum by (job, feature) (
            streamnb_feature_novel_total and on (job, instance) time() - process_start_time_seconds < 600
            or increase(streamnb_feature_novel_total[10m])
          ) >= 5
        labels: { severity: warning }
        annotations:
          summary: A feature has had several readings far outside anything seen.
          runbook: docs/runbook.md#streamnbnovelreadings

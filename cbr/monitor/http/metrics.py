"""The monitor's health as Prometheus metrics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric

from cbr.sla.rules import DEFAULT


@dataclass(frozen=True)
class HealthCollector:
    """A Prometheus collector for one report of `Monitor.health`."""

    health: dict[str, Any]

    def collect(self) -> Iterator[Metric]:
        health = self.health
        yield Counter("cbr_events", "Events accepted since the start.", health["events"])
        yield Counter("cbr_alerts", "Alerts raised on this base.", health["alerts"])
        yield Counter("cbr_refits", "Retrainings since the start.", health["refits"])
        yield Gauge("cbr_backlog_events", "Events in the inbox.", health["backlog"])
        yield Gauge("cbr_finished_cases", "Cases retained in segments.", health["finished"])
        unsent = sum(channel["unsent"] for channel in health["channels"])
        yield Gauge("cbr_unsent_alerts", "Alerts in the outboxes.", unsent)
        yield Gauge("cbr_engine_up", "Whether cases are being scored.", not health["error"])
        yield Gauge("cbr_healthy", "Whether /healthz reports ok.", health["status"] == "ok")
        cases = Gauge("cbr_open_cases", "Open cases by state.", labels=["state"])
        for state, count in health["slas"][DEFAULT].items():
            cases.add_metric([state], count)
        sources = Gauge(
            "cbr_source_up", "Whether a source's last poll succeeded.", labels=["branch"]
        )
        for source in health["sources"]:
            sources.add_metric([source["branch"]], source["ok"])
        channels = Gauge("cbr_channel_up", "Whether a channel accepts alerts.", labels=["channel"])
        for channel in health["channels"]:
            channels.add_metric([channel["name"]], channel["ok"])
        yield from (cases, sources, channels)

// Days like 2025-03-01, and ranges of them. They are days in the SLA's time zone, as in the report.

const toDay = (year, month, day) => new Date(Date.UTC(year, month, day)).toISOString().slice(0, 10);
const partsOf = (day) => day.split("-").map((part, i) => part - (i === 1));

export const isDay = (text) => /^\d{4}-\d\d-\d\d$/.test(text) && !Number.isNaN(Date.parse(text));

export function addDays(day, count) {
  const [year, month, date] = partsOf(day);
  return toDay(year, month, date + count);
}

// The first day of the next period, given that of a period.
export function nextPeriod(day, length) {
  const [year, month] = partsOf(day);
  return length === "week" ? addDays(day, 7) : toDay(year, month + (length === "quarter" ? 3 : 1), 1);
}

export function periodName(day, length) {
  const [year, month] = partsOf(day);
  if (length === "quarter") return `Q${month / 3 + 1} ${year}`;
  const options = { year: "numeric", month: "short", day: length === "week" ? "numeric" : undefined, timeZone: "UTC" };
  return new Date(day).toLocaleDateString(undefined, options);
}

// The usual ranges as of a time, each with its label, its first day and its last.
export function usualRanges(time, timeZone) {
  const parts = new Intl.DateTimeFormat("en", { timeZone, year: "numeric", month: "numeric", day: "numeric" }).formatToParts(new Date(time));
  const [year, number, date] = ["year", "month", "day"].map((type) => Number(parts.find((part) => part.type === type).value));
  const [month, quarter] = [number - 1, number - 1 - ((number - 1) % 3)];
  const months = (first, count) => [toDay(year, first, 1), toDay(year, first + count, 0)];
  return [
    ["all time", "", ""],
    ["the last 7 days", toDay(year, month, date - 6), toDay(year, month, date)],
    ["this month", ...months(month, 1)],
    ["last month", ...months(month - 1, 1)],
    ["this quarter", ...months(quarter, 3)],
    ["last quarter", ...months(quarter - 3, 3)],
    ["the last 12 months", ...months(month - 11, 12)],
    ["last year", ...months(-12, 12)],
  ];
}

// An address always includes its last day. The monitor would leave out one that begins a period.
export const rangeIn = ({ since, until }) => ({ since, until: isDay(until) ? `${addDays(until, 1)}T00:00` : until });

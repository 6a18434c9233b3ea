"""Cell states: functions of arrays with columns (cells or samples) in rows and genes across."""

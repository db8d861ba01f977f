return {
  "@daily||0",
  "*/15 9-17 * * mon-fri|UTC|1800000000",
  "0 0 29 feb 7||4102444800",
  "5,10-50/7 */2 1,15 jan-jun/2 fri-sun||1",
  "0 0 31 4 *",
  "50-10/7 22 - 2 ? Nov-March Friday-tues, wed|america/new york|1800000000",
  -- Each of these begins just before the clocks change.
  "30 2 * * *|Europe/Berlin|1774745000",
  "30 2 * * *|Europe/Berlin|1792885000",
  "*/20 * * * *|America/New_York|1793511000",
  "15 2 * * *|Australia/Lord_Howe|1791040000",
  "0 12 * * *|Pacific/Apia|1325200000",
  "0 0 * * *|Africa/Monrovia|63500000",
  "30 1 * * *|Europe/Dublin|2153300000",
}

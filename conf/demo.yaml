# Examples:
#   heedful demo
#   heedful demo out=first-look

out: heedful-demo  # gets the texts, the prepared folders, the runs and the pictures

"""Decodes a number of row changes. Arguments: the port, the binlog's file and offset, and that number."""

import os
import sys

from pymysqlreplication import BinLogStreamReader

port, file, offset, expected = sys.argv[1:]
login = {"host": "127.0.0.1", "port": int(port), "user": "root", "passwd": os.environ["MYSQL_PWD"]}
events = BinLogStreamReader(login, 99, resume_stream=True, log_file=file, log_pos=int(offset))
sys.exit(sum(len(getattr(event, "rows", ())) for event in events) != int(expected))

import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/** Runs a NameNode and a DataNode in one JVM. Each argument is a Hadoop setting, as name=value. */
public class SingleNodeHdfs {
    public static void main(String[] settings) {
        Configuration conf = new HdfsConfiguration();
        for (String setting : settings) {
            String[] parts = setting.split("=", 2);
            conf.set(parts[0], parts[1]);
        }
        DefaultMetricsSystem.setMiniClusterMode(true);
        try {
            if (!new File(conf.get("hadoop.tmp.dir"), "dfs/name/current").exists()) {
                NameNode.format(conf);
            }
            NameNode nameNode = NameNode.createNameNode(new String[0], conf);
            DataNode.createDataNode(new String[0], conf);
            nameNode.join();
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
    }
}

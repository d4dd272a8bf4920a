import java.lang.reflect.*;
import java.net.InetSocketAddress;
import java.nio.file.*;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.api.ThriftHiveMetastore;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/** Hive's own metastore service, whose launcher can't bind to loopback. Each call's name goes to calls.log. */
public class LoopbackMetastore {
    public static void main(String[] arguments) throws Exception {
        Object handler = HiveMetaStore.newRetryingHMSHandler("metastore", new HiveConf(), false);
        InvocationHandler counting = (proxy, method, given) -> {
            Files.writeString(Path.of("calls.log"), method.getName() + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
            try {
                return method.invoke(handler, given);
            } catch (InvocationTargetException error) {
                throw error.getCause();
            }
        };
        Class<?>[] service = {ThriftHiveMetastore.Iface.class};
        var counted = (ThriftHiveMetastore.Iface) Proxy.newProxyInstance(service[0].getClassLoader(), service, counting);
        var socket = new TServerSocket(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
        new TThreadPoolServer(new TThreadPoolServer.Args(socket).processor(new ThriftHiveMetastore.Processor<>(counted))).serve();
    }
}
